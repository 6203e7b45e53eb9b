// The list of thread pools, which can be resized.
import { post } from "./api.js";
import { ask, field } from "./dialogs.js";
import { button, element, name } from "./dom.js";
import { count } from "./format.js";
import { figure, table } from "./table.js";

const SIZES = ["corePoolSize", "maximumPoolSize", "queueSize"];

const gauge = (value, bound) => [
  bound > 0 && element("meter", { max: bound, value, low: 0.75 * bound, high: 0.99 * bound, optimum: 0 }),
  `${count(value)} / ${bound < 0 ? "∞" : count(bound)}`,
];

// Only the sizes that were edited are sent, so that the others are still inherited.
function resizeDialog(item) {
  ask({
    title: `Resize ${item.name}`,
    text: "The change lasts until a reload or a restart. -1 is no bound.",
    fields: SIZES.map((key) => field(key, key, { type: "number", min: -1, required: true, defaultValue: item[key] })),
    label: "Resize",
    async action(values, form) {
      const edited = Object.entries(values).filter(([key, value]) => value !== `${item[key]}`);
      if (edited.length === 0) return "";
      await post("pool", { pool: item.name, ...Object.fromEntries(edited) }).catch((error) => {
        form.reset();
        throw error;
      });
      return `Resized ${item.name}`;
    },
  });
}

export function poolTable() {
  const latest = new Map(); // a button outlives the item that it was made for
  return table({
    part: "pools",
    title: "Pools",
    sort: "name",
    key: (item) => item.name,
    empty: "No pool is in use yet.",
    columns: [
      { label: "Name", sort: "name", cell: (item) => name(item.name) },
      { label: "Busy", sort: "-active", cell: (item) => gauge(item.active, item.maximumPoolSize) },
      { label: "Queued", sort: "-queued", cell: (item) => gauge(item.queued, item.queueSize) },
      figure("Core", "corePoolSize"),
      figure("Threads", "threads"),
      figure("Tasks", "completed"),
      figure("callerRuns", "callerRuns"),
      figure("deferred", "deferred"),
      { cell: (item) => (latest.set(item.name, item), button("Resize…", () => resizeDialog(latest.get(item.name)))) },
    ],
  });
}
