// The MQTT sessions that outlast their connections.
import { post } from "./api.js";
import { riskyButton } from "./dialogs.js";
import { name, tag } from "./dom.js";
import { age, time } from "./format.js";
import { figure, table } from "./table.js";

export const sessionTable = () => table({
  part: "sessions",
  title: "MQTT sessions",
  sort: "clientId",
  key: (item) => item.clientId,
  empty: "No MQTT client has asked to keep its session.",
  columns: [
    {
      label: "Client id",
      sort: "clientId",
      cell: (item) => [name(item.clientId), tag("good", item.connected && "connected"), tag("", item.hasWill && "will")],
    },
    { label: "User", sort: "user", text: true, cell: (item) => item.user ?? "–" },
    { label: "Away for", sort: "-absence", cell: (item) => age(item.absence) },
    { label: "Expires", text: true, cell: (item) => time(item.expiresAt) },
    figure("Subscriptions", "subscriptions"),
    figure("In flight", "inflight"),
    {
      cell: ({ clientId }) => riskyButton("Delete", `Delete the session of ${clientId}?`,
        "Its client is disconnected, and its subscriptions go with the messages that wait in them.",
        () => post("sessions/delete", { clientId }).then(() => `Deleted the session of ${clientId}`)),
    },
  ],
});
