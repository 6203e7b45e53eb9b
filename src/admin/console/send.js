// The form that sends a test message.
import { post } from "./api.js";
import { ask, field } from "./dialogs.js";
import { element, styled } from "./dom.js";

// A value that reads as a number or a truth value is sent as one, unless it is in double quotes.
function readProperties(text) {
  return Object.fromEntries(text.split("\n").filter((line) => line.trim()).map((line) => {
    const [, name, value] = line.match(/^\s*([^=]+?)\s*=\s*(.*?)\s*$/) ?? [];
    if (name === undefined) throw new Error(`A property must have the form name=value, unlike “${line}”.`);
    if (/^(true|false)$/.test(value)) return [name, value === "true"];
    if (Number.isFinite(+value) && `${+value}` === value) return [name, +value];
    return [name, value.replace(/^"(.*)"$/, "$1")];
  }));
}

export function sendDialog(destination) {
  const headers = ["correlationId", "replyTo", "type", "groupId"];
  ask({
    title: "Send a message",
    fields: [
      field("Destination", "destination", { required: true, placeholder: "/queue/name", value: destination }),
      field("Body", "body", { rows: 4, autofocus: !!destination }, "textarea"),
      field("Properties, one name=value on each line", "properties", { rows: 2 }, "textarea"),
      element("details", {}, element("summary", {}, "Headers and delay"), styled("div", "pairs",
        headers.map((header) => field(header, header)),
        field("Priority", "priority", { type: "number", min: 0, max: 9, required: true, value: 4 }),
        field("Delay in seconds", "delay", { type: "number", min: 0, step: "any" }))),
    ],
    label: "Send",
    async action(values, form) {
      await post("send", {
        destination: values.destination.trim(),
        body: form.elements.body.value,
        priority: +values.priority,
        delay: Math.round(values.delay * 1000) || undefined,
        headers: Object.fromEntries(headers.filter((key) => values[key]).map((key) => [key, values[key]])),
        properties: readProperties(values.properties),
      });
      return `Sent to ${values.destination.trim()}`;
    },
  });
}
