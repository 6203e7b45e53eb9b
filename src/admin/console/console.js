// Shows the view that the URL names, and keeps it and the broker's state current.
//
// A view is { node, refresh(broker), title, reload() }. `refresh` updates it in place about once a
// second. The optional `reload` follows an operator's action, for what is too costly to poll.
import { get } from "./api.js";
import { branchTable } from "./branches.js";
import { bridgeTable } from "./bridges.js";
import { addSample } from "./charts.js";
import { connectionTable, connectionView } from "./connections.js";
import { consumerTable } from "./consumers.js";
import { destinationView } from "./destination.js";
import { destinationTable } from "./destinations.js";
import { $, element, fill } from "./dom.js";
import { notes, time } from "./format.js";
import { jobTable } from "./jobs.js";
import { brokerSamples, overview } from "./overview.js";
import { here, place } from "./places.js";
import { poolTable } from "./pools.js";
import { retainedTable } from "./retained.js";
import { sessionTable } from "./sessions.js";

const POLL_MS = 1000;
const FROZEN_AFTER_MS = 4000;
const REST_FACTOR = 3; // a view that is slow to load rests that much longer, to spare the broker

// A view with a `label` is in the menu. One without belongs `under` another.
const VIEWS = new Map([
  ["", { label: "Overview", make: overview }],
  ["destinations", { label: "Destinations", make: () => destinationTable({ sort: "name" }) }],
  ["destination", { under: "destinations", make: destinationView }],
  ["consumers", { label: "Consumers", make: () => consumerTable({ sort: "destination" }) }],
  ["connections", { label: "Connections", make: connectionTable }],
  ["connection", { under: "connections", make: connectionView }],
  ["pools", { label: "Pools", make: poolTable }],
  ["jobs", { label: "Jobs", make: jobTable }],
  ["branches", { label: "XA", make: branchTable }],
  ["bridges", { label: "Bridges", make: bridgeTable }],
  ["sessions", { label: "MQTT", make: sessionTable }],
  ["retained", { label: "Retained", make: retainedTable }],
]);

let view, broker;
let [brokerError, viewError] = [null, null];
let viewRestsUntil = 0;

function condition() {
  if (brokerError) {
    const since = broker ? ` The figures are from ${time(broker.time)}.` : "";
    if (brokerError.code === 401 || brokerError.code === 403)
      return ["refused", "bad", `The broker refuses this login: ${brokerError.message}. Reload to log in.${since}`];
    return [brokerError.code ? "error" : "unreachable", "bad", brokerError.message + since];
  }
  if (!broker) return ["connecting", "", ""];
  if (!broker.active) return ["standby", "warn", "This broker is standing by, and serves no clients. Use the active one."];
  if (broker.storeFailing)
    return ["failing", "bad", "The store is failing, so persistent sends may be refused. See the log."];
  return ["active", "good", viewError ? `This view is not current: ${viewError.message}` : ""];
}

function showCondition() {
  $("nav [href$=sessions]").hidden = !!broker && !("mqttSessions" in broker); // built without MQTT
  const [state, tone, trouble] = condition();
  $("#state").className = `tag ${tone}`;
  $("#trouble").className = tone === "bad" ? "bad" : "warn";
  fill($("#state"), state);
  fill($("#trouble"), trouble);
  fill($("#identity"), broker && notes(broker.name, broker.version));
  $("main").classList.toggle("stale", !!(brokerError || viewError));
  document.title = notes(tone !== "good" && state, view.title, broker?.name, "Millrace");
}

async function refreshView() {
  const [shown, started] = [view, performance.now()];
  viewRestsUntil = Infinity;
  const error = await shown.refresh(broker).then(() => null, (cause) => cause);
  if (shown !== view) return;
  viewError = error;
  viewRestsUntil = performance.now() + Math.min(REST_FACTOR * (performance.now() - started), 10 * POLL_MS);
  showCondition();
}

// The state has a request of its own, so that no slow list delays the news of a frozen broker.
async function refreshBroker() {
  try {
    ({ broker } = await get("broker", {}, { patience: FROZEN_AFTER_MS }));
    brokerError = null;
    addSample(brokerSamples, broker.time, broker);
  } catch (error) {
    brokerError = error;
  }
  showCondition();
}

async function poll() {
  if (!document.hidden) {
    await refreshBroker();
    if (!brokerError && performance.now() >= viewRestsUntil) refreshView();
  }
  setTimeout(poll, POLL_MS);
}

function navigate() {
  const { view: wanted, values } = here();
  const id = VIEWS.has(wanted) ? wanted : "";
  const { label, under = id, make } = VIEWS.get(id);
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  fill($("nav"), [...VIEWS].map(([name, entry]) => entry.label &&
    element("a", { href: place(name), ariaCurrent: name === under ? "page" : null }, entry.label)));
  [view, viewError, viewRestsUntil] = [{ title: label, ...make(values) }, null, 0];
  $("main").replaceChildren(view.node);
  window.scrollTo(0, 0);
  $("nav [aria-current]").scrollIntoView({ block: "nearest", inline: "nearest" });
  showCondition();
  if (broker) refreshView();
}

window.addEventListener("hashchange", navigate);
window.addEventListener("brokerchange", () => {
  refreshView();
  view.reload?.();
});
// Nothing is polled while the page is hidden, so what it shows on its return is old.
document.addEventListener("visibilitychange", () => {
  Object.assign($("#state"), { textContent: "connecting", className: "tag" });
  $("main").classList.add("stale");
});
navigate();
poll();
