// The topics that keep a retained message for new subscribers.
import { post } from "./api.js";
import { riskyButton } from "./dialogs.js";
import { link } from "./dom.js";
import { bytes, time } from "./format.js";
import { destinationPlace } from "./places.js";
import { table } from "./table.js";

export const retainedTable = () => table({
  part: "retained",
  title: "Retained messages",
  sort: "destination",
  key: (item) => item.destination,
  empty: "No topic has a retained message.",
  columns: [
    {
      label: "Topic",
      sort: "destination",
      cell: ({ destination }) => link(destinationPlace({ name: destination }), destination),
    },
    { label: "Size", sort: "-size", cell: (item) => bytes(item.size) },
    { label: "Sent", sort: "-timestamp", text: true, cell: (item) => time(item.timestamp) },
    { label: "Expires", text: true, cell: (item) => time(item.expires) },
    {
      cell: ({ destination }) => riskyButton("Remove", `Remove the retained message of ${destination}?`,
        "New subscribers will no longer get it.",
        () => post("unretain", { destination }).then(() => `Removed the retained message of ${destination}`)),
    },
  ],
});
