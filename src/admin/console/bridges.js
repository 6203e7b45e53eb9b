// The bridges to other brokers.
import { name, styled, tag } from "./dom.js";
import { time } from "./format.js";
import { figure, table } from "./table.js";

const TONES = { connecting: "bad", running: "good", blocked: "warn", unattended: "warn" };

export const bridgeTable = () => table({
  part: "bridges",
  title: "Bridges",
  sort: "name",
  key: (item) => item.name,
  empty: "The settings have no bridges.",
  columns: [
    {
      label: "Name",
      sort: "name",
      cell: (item) => [
        name(item.name), tag(TONES[item.state], item.state),
        item.connected && tag("", item.exactlyOnce ? "exactly once" : "at least once"),
        styled("div", "quiet name", item.remote),
      ],
    },
    figure("Backlog", "backlog"),
    figure("In flight", "inFlight"),
    figure("Pushed", "pushed"),
    figure("Pulled", "pulled"),
    { label: "Last transfer", sort: "lastTransfer", text: true, cell: (item) => time(item.lastTransfer) },
    {
      label: "Last error",
      text: true,
      cell: (item) => (item.lastError ? [name(item.lastError), styled("div", "quiet", time(item.lastErrorAt))] : "–"),
    },
  ],
});
