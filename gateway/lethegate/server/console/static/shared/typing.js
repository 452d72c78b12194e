import { useEffect, useState } from "../vendor/preact.js";

const PAUSE_MILLISECONDS = 200;

// What has been typed, once the typing pauses.
export function useSettled(text) {
  const [settled, setSettled] = useState(text);
  useEffect(() => {
    const timer = setTimeout(() => setSettled(text), PAUSE_MILLISECONDS);
    return () => clearTimeout(timer);
  }, [text]);
  return settled;
}
