// Polls /api/status and updates the page in place, so that focus and half-typed forms survive.
// Whatever came from a client enters the page as a text node only; the Content-Security-Policy
// makes any assignment of markup throw.
"use strict";

const POLL_MS = 1000;
const CHART_SPAN_MS = 120000;
const MOST_ROWS = 100;
const STUCK_AFTER_MS = 30000;

const $ = (selector, within = document) => within.querySelector(selector);
const sum = (items, key) => items.reduce((total, item) => total + item[key], 0);

let report = null;
let chosen = null; // the destination that the charts follow, or null for all
let samples = [];

// Elements and figures

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const styled = (tag, className, ...children) => element(tag, { className }, ...children);
const button = (label, onclick, className = "") => element("button", { onclick, className }, label);

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

// Leaves unchanged text alone, so that a selection in it lasts.
function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const count = (n) => (n < 1e5 ? (n < 10 ? n : Math.round(n)).toLocaleString("en") : compact.format(n));

function inUnits(value, units) {
  const [size, unit] = units.findLast(([least]) => value >= least) ?? units[0];
  const scaled = value / size;
  return `${scaled < 10 ? +scaled.toFixed(1) : Math.round(scaled)} ${unit}`;
}

const bytes = (n) => inUnits(n, [[1, "B"], [2 ** 10, "KiB"], [2 ** 20, "MiB"], [2 ** 30, "GiB"]]);
const duration = (ms) => inUnits(ms, [[1, "ms"], [1e3, "s"], [6e4, "min"], [36e5, "h"], [864e5, "d"]]);
const notes = (...parts) => parts.filter(Boolean).join(" · ");

function fillCells(cells, texts) {
  texts.forEach((text, i) => {
    setText(cells[i], text);
    cells[i].classList.toggle("zero", text === "0" || text === "–");
  });
}

// Talking to the broker

async function api(path, body) {
  const post = body && {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  };
  // Built from the origin, since fetch refuses the credentials that the page's URL may hold.
  const response = await fetch(`${location.origin}${location.pathname}api/${path}`, post);
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

let toastTimer;

function toast(text, className) {
  Object.assign($("#toast"), { textContent: text, className, hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("#toast").hidden = true), 8000);
}

async function act(path, body, describe) {
  const done = await api(path, body).then(
    (answer) => (toast(describe(answer), "good"), true),
    (error) => (toast(error.message, "bad"), false),
  );
  await refresh();
  return done;
}

// A button that asks before it acts.
function riskyButton(label, question, action) {
  return button(label, () => {
    const dialog = $("#confirm");
    setText($("p", dialog), question);
    Object.assign($(".danger", dialog), { textContent: label, onclick: action });
    dialog.showModal();
  }, "risky");
}

// Lists. A view is made once for each key, as { node, update(item) }.

function list(id, { key, names, rank, view }) {
  const section = $(id);
  const parent = $(".items", section);
  const headings = [...section.querySelectorAll("th")].map((heading) => heading.textContent);
  let views = new Map();

  // A narrow page has no head row, and shows these labels.
  function labelledView(item) {
    const made = view(item);
    for (let i = 1; i < headings.length - 1; i++) made.node.cells[i].dataset.label = headings[i];
    return made;
  }

  return (items) => {
    const filter = $("#filter").value.toLowerCase();
    const matching = items.filter((item) => notes(...names(item)).toLowerCase().includes(filter));
    // Rank only chooses among too many: rows that changed places would be hard to click.
    const shown = matching.sort((a, b) => rank(b) - rank(a)).slice(0, MOST_ROWS);
    shown.sort((a, b) => key(a).localeCompare(key(b), "en", { numeric: true }));

    const previous = views;
    views = new Map(shown.map((item) => [key(item), previous.get(key(item)) ?? labelledView(item)]));
    for (const [name, { node }] of previous) if (!views.has(name)) node.remove();
    shown.forEach((item, i) => {
      const { node, update } = views.get(key(item));
      if (parent.children[i] !== node) parent.insertBefore(node, parent.children[i]);
      update(item);
    });
    section.classList.toggle("vacant", items.length === 0);
    const part = shown.length < items.length ? `${shown.length} of ` : "";
    setText($("h2 small", section), part + count(items.length));
  };
}

// Destinations

const destinationKey = (item) => [item.name, item.clientId, item.durableName].join("\n");

function messageView(message) {
  const fields = Object.entries(message.headers).concat(Object.entries(message.properties));
  return element("article", {},
    styled("b", "name", message.id), " ",
    styled("span", "quiet", notes(
      new Date(message.timestamp).toLocaleString(), bytes(message.size),
      message.persistent && "persistent", message.truncated && "cut short",
      message.body === undefined && "in base64")),
    ...fields.map(([name, value]) => styled("div", "name quiet", `${name}: ${value}`)),
    styled("pre", "name", message.body ?? message.bodyBase64));
}

async function browse(destination) {
  try {
    const { messages } = await api(`browse?${new URLSearchParams({ destination })}`);
    $("#browser h2").replaceChildren(styled("span", "name", destination), " ",
      element("small", {}, messages.length ? `${messages.length} shown, from the front` : "is empty"));
    $("#browser .items").replaceChildren(...messages.map(messageView));
    $("#browser").showModal();
  } catch (error) {
    toast(error.message, "bad");
  }
}

function destinationActions({ name: destination, topic, durableName }) {
  const remove = riskyButton("Delete", `Delete ${destination} with all its messages?`,
    () => act("delete", { destination }, () => `Deleted ${destination}`));
  if (topic) return durableName ? [] : [remove];
  return [
    button("Browse", () => browse(destination)),
    riskyButton("Retry", `Move the dead letters in ${destination} back to where they failed?`,
      () => act("retry", { destination }, ({ moved }) => `Moved ${count(moved)} back`)),
    riskyButton("Purge", `Drop every message in ${destination}?`,
      () => act("purge", { destination }, ({ purged }) => `Purged ${count(purged)}`)),
    remove,
  ];
}

function follow(destination) {
  const same = chosen && destinationKey(chosen) === destinationKey(destination);
  chosen = same ? null : destination;
  samples = [];
  takeSample();
  render();
}

const DISPATCH_MODES = { false: false, true: true, auto: "auto" };

function destinationView(first) {
  const name = button(first.name, () => follow(first), "name");
  name.title = "Chart this destination";
  const alarm = styled("span", "tag bad");
  const remarks = styled("span", "quiet name");
  const cells = Array.from({ length: 10 }, () => element("td"));
  const optimized = element("select", {
    ariaLabel: `optimizedDispatch on ${first.name}`,
    onchange: () => act("dispatch",
      { destination: first.name, optimizedDispatch: DISPATCH_MODES[optimized.value] },
      () => `Changed optimizedDispatch on ${first.name}`),
  }, ...Object.keys(DISPATCH_MODES).map((mode) => element("option", {}, mode)));
  const node = element("tr", {}, element("td", {}, name, alarm, remarks), ...cells,
    element("td", {}, optimized), element("td", {}, ...destinationActions(first)));

  function update(item) {
    const delivered = item.deliveredInline + item.deliveredPooled;
    fillCells(cells, [
      count(item.depth), count(item.inFlight), count(item.delayed),
      item.oldestAge ? duration(item.oldestAge) : "–",
      count(item.enqueueRate), count(item.consumeRate), count(item.consumers),
      delivered ? `${Math.round((100 * item.deliveredInline) / delivered)}%` : "–",
      count(item.retried), count(item.deadLettered),
    ]);
    setText(alarm, notes(
      item.blockedProducers && `${item.blockedProducers} blocked`,
      item.dropped && `${count(item.dropped)} dropped`));
    setText(remarks, notes(
      item.durableName && `durable ${item.clientId}:${item.durableName}`,
      item.paged && `${count(item.paged)} paged`, item.expired && `${count(item.expired)} expired`));
    if (optimized.value !== String(item.optimizedDispatch)) optimized.value = item.optimizedDispatch;
    node.classList.toggle("chosen", !!chosen && destinationKey(chosen) === destinationKey(item));
  }
  return { node, update };
}

// Consumers

function consumerTrouble(item) {
  if (item.stalled) return "not reading";
  if (item.inFlight > 0 && item.oldestInFlightAge > STUCK_AFTER_MS)
    return `holds a message ${duration(item.oldestInFlightAge)} old`;
  return "";
}

function consumerView(first) {
  const trouble = styled("span", "tag warn");
  const figures = styled("div", "quiet");
  const hops = first.route.map(() => element("li", {}, element("b"), element("small")));
  const who = notes(`connection ${first.connection}`, first.protocol,
    first.label && `subscription ${first.label}`, first.selector,
    first.durableName && `durable ${first.durableName}`, first.exclusive && "exclusive",
    first.browser && "browser");
  const node = styled("div", "consumer",
    element("div", {}, styled("b", "name", first.destination), " ", trouble,
      styled("div", "quiet", who), figures),
    styled("ol", "route", ...hops));

  function update(item) {
    setText(trouble, consumerTrouble(item));
    setText(figures, notes(
      `${count(item.delivered)} delivered`,
      !item.autoAcknowledge && `${count(item.inFlight)} of ${count(item.prefetch)} in flight`,
      item.pending && `${count(item.pending)} pending`));
    item.route.forEach(({ hop, name, crossed, thread, setting, why, changes }, i) => {
      hops[i].className = crossed ? "crossed" : crossed === false ? "removed" : "unknown";
      hops[i].title = `Hop ${hop}, ${name}: ${hops[i].className}`;
      setText($("b", hops[i]), thread);
      setText($("small", hops[i]), notes(setting, why, why && `changes: ${count(changes)}`));
    });
  }
  return { node, update };
}

// Pools

function gauge(label) {
  const fill = element("div");
  const reading = element("span");
  const node = styled("div", "gauge", styled("span", "quiet", label), styled("div", "bar", fill), reading);
  function update(value, bound) {
    const share = bound > 0 ? Math.min(value / bound, 1) : 0;
    fill.style.width = `${100 * share}%`;
    fill.className = share >= 1 ? "bad" : share >= 0.75 ? "warn" : "first";
    setText(reading, `${count(value)} / ${bound < 0 ? "∞" : count(bound)}`);
  }
  return { node, update };
}

function poolView({ name: pool }) {
  const labels = { corePoolSize: "Core", maximumPoolSize: "Maximum", queueSize: "Queue" };
  const inputs = Object.keys(labels).map((name) =>
    element("input", { name, title: name, type: "number", min: -1, required: true }));
  const edited = new Set();
  const form = element("form", {
    oninput: (event) => edited.add(event.target),
    onsubmit: async (event) => {
      event.preventDefault();
      if (edited.size === 0) return;
      const sizes = Object.fromEntries([...edited].map((input) => [input.name, input.value]));
      if (await act("pool", { pool, ...sizes }, () => `Resized ${pool}`)) edited.clear();
    },
  }, ...inputs.map((input) => styled("label", "quiet", labels[input.name], input)),
  element("button", {}, "Resize"));
  const [busy, queued, figures] = [gauge("Busy"), gauge("Queued"), styled("div", "quiet")];

  function update(item) {
    busy.update(item.active, item.maximumPoolSize);
    queued.update(item.queued, item.queueSize);
    setText(figures, notes(`${item.threads} threads`, `${count(item.completed)} tasks`,
      `${count(item.callerRuns)} callerRuns`, `${count(item.deferred)} deferred`));
    for (const input of inputs)
      if (!edited.has(input) && input !== document.activeElement) input.value = item[input.name];
  }
  return { node: styled("div", "card pool", styled("b", "name", pool), busy.node, queued.node, figures, form), update };
}

// Connections

function connectionView({ id: connection, address }) {
  const cells = Array.from({ length: 7 }, (_, i) => styled("td", i === 1 || i === 2 ? "name" : ""));
  const close = riskyButton("Close", `Close connection ${connection}? What it holds is redelivered.`,
    () => act("close", { connection }, () => `Closed connection ${connection}`));
  return {
    node: element("tr", {}, element("td", {}, element("b", {}, `${connection}`), styled("span", "name", address)),
      ...cells, element("td", {}, close)),
    update: (item) => fillCells(cells, [
      item.protocol, item.user ?? "–", item.clientId ?? "–",
      duration(report.broker.time - item.connectedAt),
      count(item.subscriptions), count(item.sent), count(item.waitingSends),
    ]),
  };
}

// Charts

function takeSample() {
  const time = report.broker.time;
  const items = report.destinations.filter((item) => !chosen || destinationKey(item) === destinationKey(chosen));
  const keys = ["enqueueRate", "consumeRate", "depth", "inFlight"];
  samples = samples.filter((sample) => sample.time > time - CHART_SPAN_MS);
  samples.push({ time, ...Object.fromEntries(keys.map((key) => [key, sum(items, key)])) });
}

// The least of 2, 4, 10, 20, 40... that holds the value, so that its half is round too.
function roundCeiling(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return [2, 4, 10].map((step) => step * power).find((top) => top >= value);
}

function drawChart(svg, keys) {
  const [left, right, top, bottom] = [40, svg.clientWidth, 12, svg.clientHeight - 22];
  const now = samples.at(-1).time;
  const span = Math.max(now - samples[0].time, CHART_SPAN_MS / 8);
  const ceiling = roundCeiling(Math.max(...samples.flatMap((sample) => keys.map((key) => sample[key]))));
  const x = (time) => right - ((now - time) / span) * (right - left);
  const y = (value) => bottom - (value / ceiling) * (bottom - top);
  const label = (text, atX, atY, anchor) => shape("text", { x: atX, y: atY, "text-anchor": anchor }, text);

  const grid = [0, ceiling / 2, ceiling].flatMap((value) => [
    shape("line", { x1: left, x2: right, y1: y(value), y2: y(value) }),
    label(compact.format(value), left - 6, y(value) + 4, "end"),
  ]);
  const lines = keys.map((key, i) => {
    const points = samples.map((sample) => `${x(sample.time)},${y(sample[key])}`).join(" ");
    return shape("g", { class: i ? "second" : "first" },
      shape("polygon", { points: `${x(samples[0].time)},${bottom} ${points} ${right},${bottom}` }),
      shape("polyline", { points }));
  });
  svg.replaceChildren(...grid, ...lines,
    label(`${duration(span)} ago`, left, bottom + 16, "start"), label("now", right, bottom + 16, "end"));
}

// The page

const lists = {
  destinations: list("#destinations", {
    key: destinationKey,
    names: (item) => [item.name, item.durableName],
    rank: (item) => item.depth + item.inFlight + item.enqueueRate,
    view: destinationView,
  }),
  consumers: list("#consumers", {
    key: (item) => [item.destination, item.connection, item.id].join("\n"),
    names: (item) => [item.destination, item.label],
    rank: (item) => (consumerTrouble(item) ? Number.MAX_SAFE_INTEGER : item.inFlight),
    view: consumerView,
  }),
  pools: list("#pools", {
    key: (item) => item.name,
    names: (item) => [item.name],
    rank: (item) => item.active + item.queued,
    view: poolView,
  }),
  connections: list("#connections", {
    key: (item) => `${item.id}`,
    names: (item) => [item.address, item.user, item.clientId],
    rank: (item) => item.waitingSends,
    view: connectionView,
  }),
};

function renderTotals({ broker, destinations }) {
  const total = (key) => count(sum(destinations, key));
  const tiles = [
    ["In", total("enqueueRate"), "a second"],
    ["Out", total("consumeRate"), "a second"],
    ["Waiting", total("depth"), `${total("inFlight")} in flight`],
    ["Dead-lettered", total("deadLettered"), `${total("retried")} retries`],
    ["Memory", bytes(broker.memoryUsed), `of ${bytes(broker.memoryLimit)}`],
    ["Store", broker.hasStore ? bytes(broker.storeSize) : "none", `${count(broker.commits)} commits`],
  ];
  $("#totals").replaceChildren(...tiles.map(([name, figure, note]) =>
    styled("div", "card", styled("dt", "quiet", name),
      element("dd", {}, element("b", {}, figure)), styled("dd", "quiet", note))));
}

function showState(state, tone, trouble) {
  Object.assign($("#state"), { textContent: state, className: `tag ${tone}` });
  setText($("#trouble"), trouble);
  $("#trouble").hidden = !trouble;
}

function render() {
  if (!report) return;
  const { broker } = report;
  document.title = `${broker.name} · Millrace`;
  setText($("#identity"), notes(broker.name, broker.version));
  showState(broker.state, broker.active ? "good" : "warn",
    broker.storeFailing ? "The store is failing, so persistent sends may be refused. See the log." : "");
  renderTotals(report);
  for (const scope of document.querySelectorAll(".scope")) setText(scope, chosen?.name ?? "all destinations");
  drawChart($("#rate-chart"), ["enqueueRate", "consumeRate"]);
  drawChart($("#depth-chart"), ["depth", "inFlight"]);
  for (const [part, show] of Object.entries(lists)) show(report[part]);
}

async function refresh() {
  try {
    report = await api("status");
  } catch (error) {
    showState("unreachable", "bad", `The broker does not answer (${error.message}). Trying again.`);
    return;
  }
  takeSample();
  render();
}

async function poll() {
  if (!document.hidden) await refresh();
  setTimeout(poll, POLL_MS);
}

$("#filter").oninput = render;
window.onresize = render;
poll();
