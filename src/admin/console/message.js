// One message in full, and what can be done to one or to many.
import { getBytes, urlOf } from "./api.js";
import { act, ask, field, openDialog } from "./dialogs.js";
import { button, element, facts, fill, styled } from "./dom.js";
import { bytes, notes, time } from "./format.js";
import { startJob } from "./jobs.js";

const LARGEST_SHOWN = 4 << 20; // a browser lays out more than this too slowly
const TIMES = ["expires", "originalExpiration"];

export const STATES = { ready: "ready", delayed: "delayed", inFlight: "in flight" };

// `choose` gives the API's choice of messages at the time of the click, and the words for it.
export function messageButtons(source, choose, { retry, takes = true, remove = "Delete", all = false }) {
  const caption = (label, fields) => `${label}${all ? " all" : ""}${fields ? "…" : ""}`;
  const offer = (label, action, { text, fields, risky } = {}) => button(caption(label, fields), () => {
    const { choice, what } = choose();
    const title = `${label} ${what}`;
    ask({
      title: `${title}?`, text, fields: fields?.(), label, risky,
      action: ({ to }) => startJob(action, { ...source, ...choice, to: to?.trim() }, title),
    });
  }, risky ? "risky" : "");
  const fields = () => field("To", "to", { required: true, placeholder: "/queue/name" });
  return [
    retry && takes && offer("Retry", "retry", { text: "Dead letters go back to where they failed." }),
    takes && offer("Move", "move", { fields }),
    offer("Copy", "copy", { fields }),
    takes && offer(remove, "remove", { text: "This cannot be undone.", risky: true }),
  ];
}

function hexOf(data) {
  const lines = [];
  for (let at = 0; at < data.length; at += 16)
    lines.push([...data.subarray(at, at + 16)].map((byte) => byte.toString(16).padStart(2, "0")).join(" "));
  return lines.join("\n");
}

function textOf(data) {
  try {
    if (!data.includes(0)) return new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(data);
  } catch {
    // It is not text.
  }
  return hexOf(data);
}

export const bodyOf = (message) =>
  message.body ?? hexOf(Uint8Array.from(atob(message.bodyBase64 ?? ""), (byte) => byte.charCodeAt(0)));

const readable = ([key, value]) => [key, TIMES.includes(key) && value > 0 ? `${time(+value)} (${value})` : `${value}`];

export function messageDialog(source, message) {
  const { key, deadLetter, state } = message;
  const where = { ...source, key };
  const body = styled("pre", "name", bodyOf(message));
  const cut = styled("span", "quiet", message.truncated && "Only its start is shown.");
  const whole = message.truncated && message.size <= LARGEST_SHOWN && button("Show all", () => act(async () => {
    fill(body, textOf(new Uint8Array(await (await getBytes("body", where)).arrayBuffer())));
    cut.hidden = whole.hidden = true;
  }));
  const choose = () => (dialog.close(), { choice: { keys: [key] }, what: "this message" });
  const properties = Object.entries(message.properties).map(readable).map(([name, value]) =>
    [name, element("span", {}, value, " ", styled("span", "quiet", message.propertyTypes[name]))]);

  const dialog = openDialog("Message", "wide",
    styled("dl", "facts", facts([
      ["Id", message.id],
      ["State", STATES[state]],
      ["Due", message.due && time(message.due)],
      ["Failed in", deadLetter && notes(deadLetter.origin,
        deadLetter.durableName && `durable ${deadLetter.clientId}:${deadLetter.durableName}`)],
      ["Cause", deadLetter?.cause],
      ["Sent to", message.destination],
      ["Sent", time(message.timestamp)],
      ["Persistent", message.persistent ? "yes" : "no"],
      ["Priority", message.priority],
      ["Delivery count", message.deliveryCount],
      ...Object.entries(message.headers).map(readable),
    ])),
    properties.length > 0 && [element("h3", {}, "Properties"), styled("dl", "facts", facts(properties))],
    styled("div", "toolbar",
      element("h3", {}, "Body ", element("small", {}, notes(message.format, bytes(message.size)))), cut, whole,
      element("a", { className: "button", href: urlOf("body", where), download: "" }, "Download")),
    body,
    element("menu", {},
      messageButtons(source, choose, {
        retry: !!deadLetter, takes: state !== "inFlight", remove: state === "delayed" ? "Cancel delivery" : "Delete",
      }),
      element("button", { type: "button", autofocus: true, onclick: () => dialog.close() }, "Close")));
  dialog.scrollTop = 0;
}
