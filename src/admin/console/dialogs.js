// Questions, forms and notices.
import { announceChange } from "./api.js";
import { $, button, element, fill, styled } from "./dom.js";

const TOAST_MS = 5000;

let toastTimer;

export function toast(text, tone = "good") {
  Object.assign($("#toast"), { textContent: text, className: tone, hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("#toast").hidden = true), TOAST_MS);
}

export function openDialog(title, className, ...children) {
  const dialog = element("dialog", { className, ariaLabel: title, onclose: () => dialog.remove() },
    element("h2", {}, title), ...children);
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

export const field = (label, name, properties = {}, tag = "input") =>
  element("label", {}, styled("span", "quiet", label),
    element(tag, { name, autocapitalize: "off", spellcheck: false, ...properties }));

// Runs `action` with the form's values once the operator agrees, and shows the text that it returns.
// A refusal stays in the dialog, beside what caused it.
export function ask({ title, text, fields = [], label, risky = false, action }) {
  const problem = element("p", { className: "bad problem", role: "alert" });
  const submit = element("button", { className: risky ? "danger" : "primary" }, label);
  const form = element("form", {}, text && element("p", {}, text), fields, problem,
    element("menu", {}, button("Cancel", () => dialog.close()), submit));
  form.onsubmit = async (event) => {
    event.preventDefault();
    submit.disabled = true;
    try {
      const outcome = await action(Object.fromEntries(new FormData(form)), form);
      dialog.close();
      if (outcome) toast(outcome);
    } catch (error) {
      if (dialog.open) fill(problem, error.message);
      else toast(error.message, "bad");
    }
    submit.disabled = false;
    announceChange();
  };
  const dialog = openDialog(title, "", form);
}

export const riskyButton = (label, title, text, action) =>
  button(label, () => ask({ title, text, label, risky: true, action }), "risky");

// For an action that is easily undone, and so needs no question.
export async function act(action) {
  await action().then((outcome) => outcome && toast(outcome), (error) => toast(error.message, "bad"));
  announceChange();
}

// Shows how a long task is going. `cancel` asks it to stop; `end` leaves the outcome to be read.
export function progressDialog(title, cancel) {
  const [bar, status] = [element("progress"), element("p", { role: "status" })];
  const stop = button("Stop", cancel, "risky");
  const dialog = openDialog(title, "", bar, status,
    element("menu", {}, stop, button("Close", () => dialog.close())));
  return {
    update(text, done, total) {
      fill(status, text);
      if (total > 0) Object.assign(bar, { max: total, value: done });
    },
    end(text, complete) {
      if (complete || !dialog.open) {
        dialog.close();
        toast(text, complete ? "good" : "bad");
      }
      bar.hidden = stop.hidden = true;
      status.className = "bad problem";
      fill(status, text);
      announceChange();
    },
  };
}
