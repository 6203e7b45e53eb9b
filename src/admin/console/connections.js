// The list of connections, and the view of one.
import { get } from "./api.js";
import { closeButton } from "./close.js";
import { consumerTable } from "./consumers.js";
import { element, facts, fill, link, name, styled, tiles } from "./dom.js";
import { count, duration, time } from "./format.js";
import { connectionPlace } from "./places.js";
import { figure, table } from "./table.js";

const ageOf = (item, broker) => duration(Math.max(broker.time - item.connectedAt, 0));
const text = (label, key) => ({ label, sort: key, text: true, cell: (item) => (item[key] ? name(item[key]) : "–") });

export const connectionTable = () => table({
  part: "connections",
  title: "Connections",
  sort: "id",
  key: (item) => `${item.id} ${item.connectedAt}`,
  empty: "No connections.",
  columns: [
    {
      label: "Connection",
      sort: "id",
      cell: (item) => link(connectionPlace(item.id, item.connectedAt), `${item.id} · ${item.address}`),
    },
    text("Protocol", "protocol"),
    text("User", "user"),
    text("Client id", "clientId"),
    { label: "Age", sort: "connectedAt", cell: ageOf },
    figure("Consumers", "subscriptions"),
    figure("Sent", "sent"),
    figure("Blocked sends", "waitingSends"),
    { cell: closeButton },
  ],
});

export function connectionView({ id = "", connectedAt }) {
  const title = `Connection ${id}`;
  const [buttons, absence] = [styled("div", "buttons"), styled("p", "empty")];
  const [totals, identity] = [styled("dl", "tiles"), styled("dl", "card facts")];
  const consumers = consumerTable({ where: { connection: id, connectedAt }, sort: "destination" });
  const details = element("div", { hidden: true }, totals, identity, consumers.node);

  async function refresh(broker) {
    const [item] = (await get("connections", { id, connectedAt })).connections;
    details.hidden = !item;
    fill(absence, !item && "This connection has closed.");
    fill(buttons, item && closeButton(item));
    if (!item) return;
    fill(totals, tiles([
      ["Age", ageOf(item, broker), time(item.connectedAt)],
      ["Sent", count(item.sent), "messages"],
      ["Blocked sends", count(item.waitingSends), "wait for room"],
      ["Transactions", count(item.transactions), "open"],
    ]));
    fill(identity, facts([
      ["Address", item.address], ["Protocol", item.protocol], ["User", item.user], ["Client id", item.clientId],
    ]));
    await consumers.refresh(broker);
  }

  const head = styled("div", "title", element("h1", {}, title), buttons);
  return { title, node: element("div", {}, head, absence, details), refresh };
}
