// A destination's messages, a page at a time. The page stands still until it is asked to change,
// so that what an operator ticks is what is acted on.
import { get } from "./api.js";
import { button, element, fill, options, styled, tag } from "./dom.js";
import { bytes, notes, plural, time } from "./format.js";
import { STATES, bodyOf, messageButtons, messageDialog } from "./message.js";
import { here, remember } from "./places.js";
import { headingsOf, rowsIn } from "./table.js";

const PAGE = 25;
const PREVIEW = 120;
const STATE_TONES = { ready: "", delayed: "second", inFlight: "first" };

// A long property may have more digits than a number holds.
const keepDigits = (key, value, context) =>
  Number.isInteger(value) && !Number.isSafeInteger(value) ? context?.source ?? value : value;

export function messageList(source, title) {
  const saved = here().values;
  let query = { selector: saved.selector ?? null, state: saved.state ?? null };
  let cursors = [null]; // where each page so far begins
  let [messages, following, asked] = [[], null, 0];
  let [held, failed, isDeadLetterQueue] = [null, false, false];
  const ticked = new Set();

  const tick = (label, checked, onchange) => styled("label", "tick",
    element("input", { type: "checkbox", ariaLabel: label, defaultChecked: checked, onchange }));
  const messageAt = (key) => messages.find((message) => message.key === key);
  const columns = [
    {
      label: "Message",
      cell: ({ key, id, ...message }) => styled("div", "message",
        tick(`Choose ${id}`, false, ({ target }) => (ticked[target.checked ? "add" : "delete"](key), showChoice())),
        element("div", {}, button(id, () => messageDialog(source, messageAt(key)), "name"),
          styled("div", "quiet name preview", bodyOf(message).slice(0, PREVIEW)))),
    },
    {
      label: "State",
      text: true,
      cell: ({ state, due, deadLetter }) => [
        tag(STATE_TONES[state], STATES[state]), tag("bad", deadLetter && "dead letter"),
        styled("div", "quiet name", notes(due && `due ${time(due)}`, deadLetter?.origin, deadLetter?.cause)),
      ],
    },
    { label: "Sent", cell: (message) => time(message.timestamp) },
    { label: "Size", cell: (message) => bytes(message.size) },
  ];

  const selector = element("input", {
    type: "search", name: "selector", ariaLabel: "Selector", placeholder: "Selector, such as region = 'EU'",
    value: query.selector ?? "", autocapitalize: "off", spellcheck: false,
  });
  const state = element("select", { name: "state", ariaLabel: "State", onchange: () => form.requestSubmit() },
    options({ "": "any state", ...STATES }));
  state.value = query.state ?? "";
  const form = styled("form", "toolbar", element("h2", {}, "Messages"), selector, state, element("button", {}, "Find"));
  form.onsubmit = (event) => {
    event.preventDefault();
    query = { selector: selector.value.trim() || null, state: state.value || null };
    remember(query);
    turnTo([null]);
  };

  const [body, notice, number] = [element("tbody"), styled("p", "empty"), styled("span", "quiet")];
  const [scope, buttons] = [styled("span", "quiet"), styled("div", "buttons")];
  const all = tick("Choose this page", false, ({ target }) => tickAll(target.checked));
  const grid = element("div", { className: "card scroll", hidden: true }, styled("div", "choice", all, scope, buttons),
    element("table", {}, element("thead", {}, element("tr", {}, headingsOf(columns))), body));
  const previous = button("Previous", () => turnTo(cursors.slice(0, -1)));
  const next = button("Next", () => turnTo([...cursors, following]));
  const node = element("section", { id: "messages" }, form, grid, notice,
    styled("div", "pager", number, button("Refresh", () => load()), previous, next));
  const showRows = rowsIn(body, columns, (message) => message.key);

  function tickAll(checked) {
    for (const { key } of messages) ticked[checked ? "add" : "delete"](key);
    showChoice();
  }

  function choose() {
    if (ticked.size > 0) return { choice: { keys: [...ticked] }, what: plural(ticked.size, "message") };
    const kind = notes(STATES[query.state], query.selector);
    // The API deletes only by some choice, and a limit that nothing reaches is the choice of all.
    const choice = { selector: query.selector ?? undefined, state: query.state ?? undefined, limit: Number.MAX_SAFE_INTEGER };
    return { choice, what: `all messages in ${title}${kind && ` that match ${kind}`}` };
  }

  function showChoice() {
    messages.forEach(({ key }, i) => (body.rows[i].querySelector("input").checked = ticked.has(key)));
    all.firstChild.checked = ticked.size > 0 && ticked.size === messages.length;
    const chosen = messages.filter(({ key }) => ticked.size === 0 || ticked.has(key));
    const reachesOtherPages = ticked.size === 0 && (following !== null || cursors.length > 1);
    const isNarrowed = query.selector || query.state;
    fill(scope, ticked.size > 0 ? `${ticked.size} chosen` : `Tick some, or act on all${isNarrowed ? " that match" : ""}`);
    fill(buttons, (ticked.size > 0 || query.state !== "inFlight") && messageButtons(source, choose, {
      all: ticked.size === 0,
      retry: chosen.some((message) => message.deadLetter) || (isDeadLetterQueue && reachesOtherPages),
      takes: ticked.size === 0 || chosen.some((message) => message.state !== "inFlight"),
    }));
  }

  function show(emptyText) {
    for (const key of ticked) if (!messageAt(key)) ticked.delete(key);
    showRows(messages);
    showChoice();
    grid.hidden = messages.length === 0;
    fill(notice, messages.length === 0 && emptyText);
    fill(number, `Page ${cursors.length}`);
    previous.disabled = cursors.length === 1;
    next.disabled = following === null;
  }

  // A search of a deep queue comes back in parts, some of them empty.
  async function load() {
    const turn = ++asked;
    const found = [];
    let after = cursors.at(-1);
    try {
      do {
        const request = { ...source, ...query, after, limit: PAGE - found.length };
        const reply = await get("browse", request, { reviver: keepDigits });
        if (turn !== asked || !node.isConnected) return;
        found.push(...reply.messages);
        after = reply.next;
        isDeadLetterQueue = reply.isDeadLetterQueue ?? isDeadLetterQueue;
        [messages, following, failed] = [[...found], after, false];
        show(after !== null ? "Searching…" : query.selector || query.state ? "No message matches." : "No messages.");
      } while (after !== null && found.length < PAGE);
      if (found.length === 0 && cursors.length > 1) turnTo(cursors.slice(0, -1));
    } catch (error) {
      if (turn !== asked) return;
      [messages, following, failed] = [[], null, true];
      show(error.message);
    }
  }

  function turnTo(pages) {
    cursors = pages;
    ticked.clear();
    load();
  }

  return {
    node,
    reload: () => held !== null && load(),
    // Loads the first page, and again if "No messages" has become wrong, or right.
    follow(item) {
      const now = item.depth + item.delayed + item.inFlight;
      const mayBeWrong = !query.selector && !failed && now !== held && (messages.length === 0 || now === 0);
      if (held === null || mayBeWrong) load();
      held = now;
    },
  };
}
