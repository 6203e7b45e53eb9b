// The list of consumers, each with its client and the threads that its messages cross.
import { closeButton } from "./close.js";
import { element, link, name, styled, tag } from "./dom.js";
import { age, count, duration, notes } from "./format.js";
import { connectionPlace, destinationPlace } from "./places.js";
import { table } from "./table.js";

const STUCK_AFTER_MS = 30000;

// A consumer that works through a large prefetch holds each message for long, and is healthy.
function trouble(item) {
  if (item.silence > STUCK_AFTER_MS && !item.browser) return `stuck for ${duration(item.silence)}`;
  return item.stalled && "not reading";
}

function source({ destination, clientId, durableName }) {
  if (durableName !== null) return link(destinationPlace({ name: destination, clientId, durableName }), destination);
  const isOne = /^\/(queue|topic)\/[^,*>]*$/.test(destination);
  return isOne ? link(destinationPlace({ name: destination }), destination) : name(destination);
}

function route(hops) {
  return styled("ol", "route", hops.map(({ hop, name: step, crossed, thread, setting, why, changes }) => {
    const className = crossed ? "crossed" : crossed === false ? "removed" : "unknown";
    return element("li", { className, title: `Hop ${hop}, ${step}: ${className}` }, element("b", {}, thread),
      element("small", {}, notes(setting, why, why && `changes: ${count(changes)}`)));
  }));
}

const columns = [
  {
    label: "Reads",
    sort: "destination",
    cell: (item) => [source(item), tag("warn", trouble(item)), styled("div", "quiet name", notes(
      item.label && `id ${item.label}`, item.selector, item.durableName && `durable ${item.durableName}`,
      item.exclusive && "exclusive", item.browser && "browser", item.pending && `${count(item.pending)} pending`))],
  },
  {
    label: "Client",
    sort: "connection",
    text: true,
    cell: (item) => [
      link(connectionPlace(item.connection, item.connectedAt), item.clientId ?? `connection ${item.connection}`),
      styled("div", "quiet name", notes(item.user, item.protocol, item.address)),
    ],
  },
  {
    label: "In flight",
    sort: "-inFlight",
    cell: (item) => (item.autoAcknowledge ? count(item.inFlight) : `${count(item.inFlight)} of ${count(item.prefetch)}`),
  },
  { label: "No ack for", sort: "-silence", cell: (item) => age(item.silence) },
  { label: "Delivered", sort: "-delivered", cell: (item) => count(item.delivered) },
  { label: "Route", text: true, cell: (item) => route(item.route) },
  { cell: (item) => closeButton({ ...item, id: item.connection }) },
];

export const consumerTable = (choices) => table({
  part: "consumers",
  title: "Consumers",
  columns,
  key: (item) => `${item.connection} ${item.connectedAt} ${item.id}`,
  empty: "No consumers.",
  ...choices,
});
