// Talks to the broker. Every request has a time limit, since a frozen broker still accepts one.

const PATIENCE_MS = 30000;

export const queryOf = (values) =>
  new URLSearchParams(Object.entries(values).filter(([, value]) => value !== undefined && value !== null));

// Built from the origin, since fetch refuses the credentials that the page's URL may hold.
export const urlOf = (path, query = {}) =>
  `${location.origin}${location.pathname}api/${path}?${queryOf(query)}`.replace(/\?$/, "");

// An error has a `code` if the broker refused, and none if no answer came.
async function request(url, init, patience = PATIENCE_MS) {
  let response, body;
  try {
    response = await fetch(url, { ...init, signal: AbortSignal.timeout(patience) });
    body = await response.blob();
  } catch (error) {
    const cause = error.name === "TypeError" ? "cannot be reached" : "does not answer";
    throw new Error(`The broker ${cause}${init.method ? ", so this may or may not have been done" : ""}.`);
  }
  if (response.ok) return body;
  const reason = await body.text().then(JSON.parse).then(({ error }) => error, () => null);
  const text = reason ?? `the answer was ${response.status} ${response.statusText}`;
  throw Object.assign(new Error(text), { code: response.status });
}

export const getBytes = (path, query) => request(urlOf(path, query), {});

export async function get(path, query, { patience, reviver } = {}) {
  return JSON.parse(await (await request(urlOf(path, query), {}, patience)).text(), reviver);
}

// The body is an object, or JSON text.
export async function post(path, body) {
  const reply = await request(urlOf(path), {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: typeof body === "string" ? body : JSON.stringify(body),
  });
  return JSON.parse(await reply.text());
}

// Asks the page to show the effect of an action now.
export const announceChange = () => window.dispatchEvent(new Event("brokerchange"));
