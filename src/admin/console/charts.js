// The last two minutes of the broker or of one destination, from the reports that this page has seen.
import { element, styled } from "./dom.js";
import { compact, duration } from "./format.js";

const SPAN_MS = 120000;
const LONGEST_GAP_MS = 15000; // a line across a longer one would show figures that nobody measured

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

export function addSample(samples, time, { enqueueRate, consumeRate, depth, inFlight }) {
  const gap = time - (samples.at(-1)?.time ?? time);
  if (gap < 0 || gap > LONGEST_GAP_MS) samples.length = 0;
  while (samples[0]?.time < time - SPAN_MS) samples.shift();
  samples.push({ time, enqueueRate, consumeRate, depth, inFlight });
}

// The least of 2, 4, 10, 20, 40... that holds the value, so that its half is round too.
function roundCeiling(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return [2, 4, 10].map((step) => step * power).find((top) => top >= value);
}

function draw(svg, samples, keys) {
  const [left, right, top, bottom] = [40, svg.clientWidth, 12, svg.clientHeight - 22];
  const now = samples.at(-1).time;
  const span = Math.max(now - samples[0].time, SPAN_MS / 8);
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

function chart(id, title, lines) {
  const svg = shape("svg", { id, role: "img", "aria-label": title });
  const legend = Object.values(lines).map((label, i) => styled("span", `key ${i ? "second" : "first"}`, label));
  return {
    node: styled("figure", "card", element("figcaption", {}, element("b", {}, title), legend), svg),
    draw: (samples) => draw(svg, samples, Object.keys(lines)),
  };
}

export function charts() {
  const both = [
    chart("rate-chart", "Messages a second", { enqueueRate: "in", consumeRate: "out" }),
    chart("depth-chart", "Messages held", { depth: "ready", inFlight: "in flight" }),
  ];
  return {
    node: styled("div", "charts", both.map(({ node }) => node)),
    draw: (samples) => both.forEach((one) => one.draw(samples)),
  };
}
