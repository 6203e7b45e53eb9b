// Figures as people read them.

export const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
export const count = (n) => (n < 1e5 ? (n < 10 ? n : Math.round(n)).toLocaleString("en") : compact.format(n));
export const plural = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

function inUnits(value, units) {
  const [size, unit] = units.findLast(([least]) => value >= least) ?? units[0];
  const scaled = value / size;
  return `${scaled < 10 ? +scaled.toFixed(1) : Math.round(scaled)} ${unit}`;
}

export const bytes = (n) => inUnits(n, [[1, "B"], [2 ** 10, "KiB"], [2 ** 20, "MiB"], [2 ** 30, "GiB"]]);
export const duration = (ms) => inUnits(ms, [[1, "ms"], [1e3, "s"], [6e4, "min"], [36e5, "h"], [864e5, "d"]]);
export const age = (ms) => (ms > 0 ? duration(ms) : "–");

export const time = (ms) =>
  ms ? new Date(ms).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" }) : "–";

export const notes = (...parts) => parts.filter(Boolean).join(" · ");
