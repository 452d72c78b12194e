// A value kept outside any component, which draws its users again when it is set.

import { useLayoutEffect, useState } from "../vendor/preact.js";

export class SharedValue {
  #listeners = new Set();

  constructor(value) {
    this.value = value;
  }

  set(value) {
    this.value = value;
    for (const listener of this.#listeners) listener({});
  }

  // A hook.
  use() {
    const [, redraw] = useState();
    useLayoutEffect(() => {
      this.#listeners.add(redraw);
      return () => this.#listeners.delete(redraw);
    }, []);
    return this.value;
  }
}
