// The URL of each view. It is all in the fragment, as #/VIEW?ARGUMENTS, so the broker serves one page.
import { queryOf } from "./api.js";

export const place = (view, values = {}) => `#/${view}?${queryOf(values)}`.replace(/\?$/, "");

export const destinationPlace = ({ name, clientId, durableName }) =>
  place("destination", { name, clientId, durableName });

// Ids start again with the broker, so the time keeps an old link from showing another client.
export const connectionPlace = (id, connectedAt) => place("connection", { id, connectedAt });

export function here() {
  const [, view, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  return { view, values: Object.fromEntries(new URLSearchParams(query)) };
}

// Records a list's filter, order or page, so that a reload, a link or Back returns to it.
export function remember(changes) {
  const { view, values } = here();
  history.replaceState(null, "", place(view, { ...values, ...changes }));
}
