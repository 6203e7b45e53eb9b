// The list of queues, topics and durable subscriptions.
import { button, link, styled, tag } from "./dom.js";
import { age, count, notes } from "./format.js";
import { destinationPlace } from "./places.js";
import { sendDialog } from "./send.js";
import { figure, table } from "./table.js";

export const isDurable = (item) => typeof item.durableName === "string";

export const destinationTags = (item) => [
  tag("warn", item.paused && "paused"),
  tag("bad", item.blockedProducers > 0 && `${count(item.blockedProducers)} blocked`),
  tag("bad", item.dropped > 0 && `${count(item.dropped)} dropped`),
];

// Of the deliveries that are being made now.
export function inlineShare({ inlineRate, pooledRate }) {
  return inlineRate + pooledRate > 0 ? `${Math.round((100 * inlineRate) / (inlineRate + pooledRate))}%` : "–";
}

const columns = [
  {
    label: "Name",
    sort: "name",
    cell: (item) => [
      link(destinationPlace(item), item.name), destinationTags(item),
      styled("span", "quiet name", notes(
        isDurable(item) && `durable ${item.clientId}:${item.durableName}`,
        item.paged && `${count(item.paged)} paged`, item.expired && `${count(item.expired)} expired`)),
    ],
  },
  figure("Ready", "depth"),
  figure("In flight", "inFlight"),
  figure("Delayed", "delayed"),
  { label: "Oldest", sort: "-oldestAge", cell: (item) => age(item.oldestAge) },
  figure("In/s", "enqueueRate"),
  figure("Out/s", "consumeRate"),
  figure("Consumers", "consumers"),
  { label: "Inline", cell: inlineShare },
  figure("Retried", "retried"),
  figure("Dead", "deadLettered"),
];

export function destinationTable(choices) {
  const send = button("Send…", () => sendDialog(""));
  const list = table({
    part: "destinations",
    title: "Destinations",
    columns,
    key: (item) => destinationPlace(item),
    empty: "No destinations. One appears with its first message or consumer.",
    tools: send,
    ...choices,
  });
  return { node: list.node, refresh: (broker) => ((send.disabled = !broker.active), list.refresh(broker)) };
}
