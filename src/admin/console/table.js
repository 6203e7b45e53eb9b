// A table of one of the API's lists. The broker filters, sorts and pages it.
//
// A column is { label, cell(item, broker), sort, text }. `sort` is the order that a first click on
// its heading gives, such as "-depth". `text` aligns it left. The first column names the row, and a
// column without a label holds its buttons.
import { get } from "./api.js";
import { button, element, fill, options, styled } from "./dom.js";
import { count, plural } from "./format.js";
import { here, remember } from "./places.js";

const TYPING_MS = 200;
const UNAVAILABLE = 503; // from a standby, for a list that only an active broker has

const reversed = (order) => (order.startsWith("-") ? order.slice(1) : `-${order}`);
const classOf = (column, i) => (!column.label ? "actions" : i === 0 ? "text head" : column.text ? "text" : "");

export const figure = (label, key) => ({ label, sort: `-${key}`, cell: (item) => count(item[key]) });

export const headingsOf = (columns, content = (column) => column.label) =>
  columns.map((column, i) => element("th", { className: classOf(column, i), scope: "col" }, content(column)));

// Returns a function that shows items in `body`, and keeps the row of each one that stays.
export function rowsIn(body, columns, key) {
  let rows = new Map();
  const makeRow = () => element("tr", {}, columns.map((column, i) => {
    const cell = styled("td", classOf(column, i));
    if (i > 0 && column.label) cell.dataset.label = column.label; // a narrow page has no head row
    return cell;
  }));

  return (items, broker, mayReorder = true) => {
    const previous = rows;
    rows = new Map(items.map((item) => [key(item), previous.get(key(item)) ?? makeRow()]));
    for (const [name, row] of previous) if (!rows.has(name)) row.remove();
    const moves = mayReorder || [...rows.keys()].some((name) => !previous.has(name));
    items.forEach((item, at) => {
      const row = rows.get(key(item));
      if (moves && body.children[at] !== row) body.insertBefore(row, body.children[at]);
      columns.forEach((column, i) => {
        const content = column.cell(item, broker);
        fill(row.cells[i], content);
        row.cells[i].classList.toggle("zero", content === "0" || content === "–");
      });
    });
  };
}

// `part` names the list in the API, and `where` has the arguments that every request for it takes.
export function table({ part, title, columns, key, sort, where = {}, size = 50, empty, tools }) {
  const saved = here().values;
  const state = {
    filter: saved[`${part}.filter`] ?? "",
    sort: saved[`${part}.sort`] ?? sort,
    offset: Math.max(parseInt(saved[`${part}.offset`], 10) || 0, 0),
  };
  let broker, typing;
  let asked = 0;

  function change(changes) {
    Object.assign(state, { offset: 0 }, changes);
    remember({
      [`${part}.filter`]: state.filter || null,
      [`${part}.sort`]: state.sort === sort ? null : state.sort,
      [`${part}.offset`]: state.offset || null,
    });
    load(true);
  }

  const filter = element("input", {
    type: "search", placeholder: "Filter", ariaLabel: `Filter ${title}`, value: state.filter,
    oninput() {
      clearTimeout(typing);
      typing = setTimeout(() => node.isConnected && change({ filter: filter.value.trim() }), TYPING_MS);
    },
  });
  const orders = columns.filter((column) => column.sort).flatMap(({ label, sort: first }) =>
    [first, reversed(first)].map((order) => [order, `${label} ${order.startsWith("-") ? "↓" : "↑"}`]));
  const order = element("select",
    { className: "order", ariaLabel: `Sort ${title}`, onchange: () => change({ sort: order.value }) },
    options(Object.fromEntries(orders)));
  const headings = headingsOf(columns, ({ label, sort: first }) =>
    first ? button(label, () => change({ sort: state.sort === first ? reversed(first) : first })) : label);

  const [body, total, range] = [element("tbody"), element("small"), styled("span", "quiet")];
  const grid = styled("div", "card scroll",
    element("table", {}, element("thead", {}, element("tr", {}, headings)), body));
  const notice = styled("p", "empty", "Loading…");
  const previous = button("Previous", () => change({ offset: Math.max(state.offset - size, 0) }));
  const next = button("Next", () => change({ offset: state.offset + size }));
  const pager = styled("div", "pager", range, previous, next);
  const node = element("section", { id: part },
    styled("div", "toolbar", element("h2", {}, title, " ", total), tools, filter, order), grid, notice, pager);
  const showRows = rowsIn(body, columns, key);
  grid.hidden = pager.hidden = true;

  function show(reply, byRequest) {
    const items = reply[part];
    // A row that moved from under the pointer would get the wrong click.
    showRows(items, broker, byRequest || !(matchMedia("(hover: hover)").matches && body.matches(":hover")));
    columns.forEach(({ sort: first }, i) => {
      const chosen = first && [first, reversed(first)].includes(state.sort);
      headings[i].ariaSort = !chosen ? null : state.sort.startsWith("-") ? "descending" : "ascending";
    });
    if (order.value !== state.sort) order.value = state.sort;
    fill(total, state.filter ? plural(reply.matched, "result") : reply.matched.toLocaleString("en"));
    fill(range, `${state.offset + 1}–${state.offset + items.length} of ${reply.matched.toLocaleString("en")}`);
    fill(notice, items.length ? "" : state.filter ? `Nothing matches “${state.filter}”.` : empty);
    grid.hidden = items.length === 0;
    pager.hidden = reply.matched <= size && state.offset === 0;
    previous.disabled = state.offset === 0;
    next.disabled = state.offset + size >= reply.matched;
  }

  async function load(byRequest) {
    const turn = ++asked;
    try {
      const reply = await get(part, { ...where, ...state, limit: size });
      if (turn !== asked || !node.isConnected) return;
      if (state.offset > 0 && state.offset >= reply.matched)
        change({ offset: Math.max(Math.ceil(reply.matched / size) - 1, 0) * size });
      else
        show(reply, byRequest);
    } catch (error) {
      if (turn !== asked) return;
      if (error.code === UNAVAILABLE && !broker?.active) show({ [part]: [], matched: 0 }, true);
      else fill(notice, `This list is not current: ${error.message}`);
    }
  }

  return { node, refresh: (latest) => ((broker = latest), load(false)) };
}
