// XA branches that are prepared, or that an operator has decided.
import { post } from "./api.js";
import { riskyButton } from "./dialogs.js";
import { name, tag } from "./dom.js";
import { age, count, time } from "./format.js";
import { table } from "./table.js";

const STATES = { prepared: "prepared", committed: "committed", rolledBack: "rolled back" };
const HEURISTIC = "Decide only as its transaction manager has, or if that is gone for good.";

function decisions({ xid, state }) {
  const offer = (label, decision, text, outcome) => riskyButton(label, `${label} ${xid}?`, text,
    () => post("resolve", { xid, decision }).then(() => `${outcome} ${xid}`));
  if (state !== "prepared")
    return offer("Forget", "forget", "Its transaction manager will not learn of this decision.", "Forgot");
  return [offer("Commit", "commit", HEURISTIC, "Committed"), offer("Roll back", "rollback", HEURISTIC, "Rolled back")];
}

export const branchTable = () => table({
  part: "branches",
  title: "XA branches",
  sort: "-age",
  key: (item) => item.xid,
  empty: "No branch waits for a decision.",
  columns: [
    {
      label: "Xid",
      sort: "xid",
      cell: (item) => [name(item.xid), tag(item.state === "prepared" ? "warn" : "", STATES[item.state])],
    },
    { label: "User", sort: "user", text: true, cell: (item) => item.user ?? "–" },
    { label: "Prepared", text: true, cell: (item) => time(item.preparedAt) },
    { label: "Age", sort: "-age", cell: (item) => age(item.age) },
    { label: "Sends", sort: "-sends", cell: (item) => count(item.sends) },
    { label: "Acks", sort: "-acknowledgements", cell: (item) => count(item.acknowledgements) },
    { cell: decisions },
  ],
});
