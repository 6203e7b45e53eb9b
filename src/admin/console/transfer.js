// Export and import as JSON Lines, in the form that the millrace command uses.
import { get, post } from "./api.js";
import { ask, field, progressDialog } from "./dialogs.js";
import { element } from "./dom.js";
import { bytes, plural } from "./format.js";

const BATCH_BYTES = 60 << 10; // the API takes 64 KiB in a request
const BATCH_LINES = 512; // and this many messages
const TOO_LARGE = 413;
const LARGE_ATTEMPTS = 5;
const KEEP_FILE_MS = 60000;

const sizeOf = (line) => new TextEncoder().encode(line).length + 1;

// Writes each number back as it came, since a long may have more digits than a number holds.
function keepNumbers(key, value, context) {
  if (typeof value !== "number") return value;
  if (JSON.rawJSON) return JSON.rawJSON(context.source);
  if (Number.isInteger(value) && !Number.isSafeInteger(value))
    throw new Error("This browser would round a long property: use millrace export.");
  return value;
}

function save(parts, name) {
  const href = URL.createObjectURL(new Blob(parts, { type: "application/jsonl" }));
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), KEEP_FILE_MS);
}

export async function exportMessages(source, title) {
  let [stopped, after, done] = [false, null, 0];
  const dialog = progressDialog(`Export ${title}`, () => (stopped = true));
  const parts = [];
  try {
    do {
      const page = await get("export", { ...source, after }, { reviver: keepNumbers });
      if (stopped) throw new Error("The export was stopped.");
      parts.push(new Blob(page.messages.map((message) => `${JSON.stringify(message)}\n`)));
      done += page.messages.length;
      after = page.next;
      dialog.update(`Read ${plural(done, "message")}`);
    } while (after !== null);
    save(parts, `${title.replace(/^\/\w+\//, "")}.jsonl`);
    dialog.end(`Exported ${plural(done, "message")}`, true);
  } catch (error) {
    dialog.end(`No file was saved. ${error.message}`, false);
  }
}

// Posts the lines as they are, so that no number is rounded, and gives how many the broker took.
// Only a connection that has imported may send a large request. The browser nearly always uses
// the same one next; if it does not, the broker refuses the request unread, and it can go again.
async function postLines(destination, lines) {
  const body = (some) => `{"destination":${JSON.stringify(destination)},"messages":[${some.map(({ text }) => text)}]}`;
  for (let attempt = 1; ; attempt++) {
    if (lines[0].size > BATCH_BYTES) await post("import", body([]));
    try {
      return (await post("import", body(lines))).sent;
    } catch (error) {
      if (error.code !== TOO_LARGE) throw error;
      if (attempt === LARGE_ATTEMPTS)
        throw new Error(`Its ${bytes(lines[0].size)} are more than the broker, or a proxy before it, takes.`);
    }
  }
}

function batchFrom(lines, first) {
  let end = first + 1;
  for (let size = lines[first].size; end < Math.min(lines.length, first + BATCH_LINES); end++)
    if ((size += lines[end].size) > BATCH_BYTES) break;
  return lines.slice(first, end);
}

// The broker may take only the first lines of a batch. The rest go again, so a refusal is always
// about the first line that has not been imported.
async function importLines(destination, lines) {
  let [stopped, done] = [false, 0];
  const dialog = progressDialog(`Import to ${destination}`, () => (stopped = true));
  try {
    while (done < lines.length) {
      if (stopped) throw new Error("The import was stopped.");
      done += await postLines(destination, batchFrom(lines, done));
      dialog.update(`Imported ${plural(done, "message")}`, done, lines.length);
    }
    dialog.end(`Imported ${plural(done, "message")}`, true);
  } catch (error) {
    dialog.end(`Stopped at line ${lines[done].number}, with ${plural(done, "message")} imported: ${error.message}`, false);
  }
}

async function linesOf(file) {
  const data = await file.arrayBuffer();
  let whole;
  try {
    whole = new TextDecoder("utf-8", { fatal: true }).decode(data);
  } catch {
    throw new Error("The file is not UTF-8, so nothing was imported.");
  }
  const lines = whole.split("\n").map((text, i) => ({ text, number: i + 1, size: sizeOf(text) }))
    .filter(({ text }) => text.trim());
  for (const { text, number } of lines) {
    try {
      JSON.parse(text);
    } catch {
      throw new Error(`Line ${number} is not JSON, so nothing was imported.`);
    }
  }
  return lines;
}

export function importDialog(destination) {
  ask({
    title: `Import to ${destination}`,
    fields: field("A file that Export or millrace export wrote", "file", { type: "file", required: true }),
    label: "Import",
    async action({ file }) {
      importLines(destination, await linesOf(file));
    },
  });
}
