// The replicas that hold a lease, and whether each has caught up.

import { badge, byId, code, empty, row, show, table, theirs } from "./dom.js";
import { changes, state } from "./state.js";

changes.addEventListener("loaded", () => {
  const { replicas, policy_version: newest } = state.replicas;
  const rows = replicas.map(({ name, policy_version, checkpoint }) =>
    row(
      theirs(name),
      [`${policy_version} `, policy_version < newest ? badge("amber", `Behind ${newest}`) : badge("teal", "Current")],
      [code(checkpoint), " ", checkpoint !== state.checkpoints.active && badge("amber", "Not the active one")],
    ),
  );
  show(byId("replica-list"), rows.length ? table(["Replica", "Policy", "Checkpoint"], rows) : empty("No replica holds a lease."));
  byId("one-replica").hidden = replicas.length < 2;
});
