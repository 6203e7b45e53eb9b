// One queue, topic or durable subscription: its figures, its messages and its consumers.
import { get, post } from "./api.js";
import { addSample, charts } from "./charts.js";
import { consumerTable } from "./consumers.js";
import { destinationTable, destinationTags, inlineShare, isDurable } from "./destinations.js";
import { act, riskyButton } from "./dialogs.js";
import { button, element, fill, options, styled, tag, tiles } from "./dom.js";
import { age, bytes, count, notes, plural } from "./format.js";
import { messageList } from "./messages.js";
import { place } from "./places.js";
import { sendDialog } from "./send.js";
import { exportMessages, importDialog } from "./transfer.js";

const DISPATCH_MODES = { false: false, true: true, auto: "auto" };

// `source` is how the API names the destination, and `title` how people do.
function actions(item, source, title) {
  const holds = !item.topic || isDurable(item);
  const [change, outcome] = item.paused ? ["resume", "Resumed"] : ["pause", "Paused"];
  return [
    !isDurable(item) && button("Send…", () => sendDialog(item.name)),
    holds && button(item.paused ? "Resume" : "Pause",
      () => act(() => post(change, source).then(() => `${outcome} ${title}`))),
    holds && button("Export", () => exportMessages(source, title)),
    !isDurable(item) && button("Import…", () => importDialog(item.name)),
    holds && riskyButton("Purge", `Purge ${title}?`, "Every message in it is dropped, those in flight too.",
      async () => `Purged ${plural((await post("purge", source)).purged, "message")}`),
    riskyButton("Delete", `Delete ${title}?`, "It is removed with all its messages.", async () => {
      await post("delete", source);
      location.hash = place("destinations");
      return `Deleted ${title}`;
    }),
  ];
}

const figures = (item) => tiles([
  ["Ready", count(item.depth),
    notes(item.oldestAge > 0 && `oldest ${age(item.oldestAge)}`, item.paged && `${count(item.paged)} paged`)],
  ["In flight", count(item.inFlight), `${count(item.delayed)} delayed`],
  ["In", count(item.enqueueRate), `a second · ${count(item.enqueued)} in all`],
  ["Out", count(item.consumeRate), `a second · ${count(item.consumed)} in all`],
  ["Dead-lettered", count(item.deadLettered), `${count(item.retried)} retried · ${count(item.expired)} expired`],
  ["Memory", bytes(item.memoryUsed), `of ${bytes(item.memoryLimit)}`],
]);

export function destinationView({ name = "", clientId, durableName }) {
  const durable = isDurable({ durableName });
  const source = durable ? { clientId, durableName } : { destination: name };
  const title = durable ? `${clientId}:${durableName}` : name;
  const identity = { name, clientId: clientId ?? "", durableName: durableName ?? "" };

  const optimized = element("select", {
    name: "optimizedDispatch",
    onchange: () => act(async () => {
      await post("dispatch", { destination: name, optimizedDispatch: DISPATCH_MODES[optimized.value] });
      return `Changed optimizedDispatch on ${name}`;
    }),
  }, options({ false: "false", true: "true", auto: "auto" }));

  const [tags, buttons, dispatch] = [element("span"), styled("div", "buttons"), styled("span", "quiet")];
  const [totals, absence] = [styled("dl", "tiles"), styled("p", "empty")];
  const [graphs, samples, messages] = [charts(), [], messageList(source, title)];
  const lists = [consumerTable({ where: durable ? source : { reads: name }, sort: "-silence", size: 20 })];
  if (!durable && name.startsWith("/topic/"))
    lists.push(destinationTable({
      title: "With its durable subscriptions", where: { name }, sort: "-depth", size: 20, tools: null,
    }));
  const details = element("div", { hidden: true }, totals, messages.node, element("section", {}, graphs.node),
    styled("p", "setting", element("label", {}, "optimizedDispatch ", optimized), dispatch),
    lists.map(({ node }) => node));

  async function refresh(broker) {
    const [item] = (await get("destinations", identity)).destinations;
    details.hidden = !item;
    fill(absence, !item && (broker.active ? "There is no such destination now." : "A standby has no destinations."));
    fill(buttons, item && actions(item, source, title));
    fill(tags, item && [tag("", durable ? `durable subscription to ${name}` : item.topic ? "topic" : "queue"),
      destinationTags(item)]);
    if (!item) return;
    fill(totals, figures(item));
    fill(dispatch, notes(`pool ${item.pool}`, inlineShare(item) !== "–" && `${inlineShare(item)} inline now`));
    if (optimized.value !== `${item.optimizedDispatch}`) optimized.value = item.optimizedDispatch;
    addSample(samples, broker.time, item);
    graphs.draw(samples);
    messages.follow(item);
    await Promise.all(lists.map((list) => list.refresh(broker)));
  }

  const head = styled("div", "title", styled("h1", "name", title), tags, buttons);
  return { title, node: element("div", {}, head, absence, details), refresh, reload: messages.reload };
}
