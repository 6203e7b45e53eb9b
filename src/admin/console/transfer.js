// Export and import as JSON Lines, in the form that the millrace command uses.
import { get, post } from "./api.js";
import { ask, field, progressDialog } from "./dialogs.js";
import { element } from "./dom.js";
import { bytes, plural } from "./format.js";

const BATCH_BYTES = 60 << 10; // the API takes 64 KiB in a request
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

// The lines go to the broker as they are, so that no number is rounded. A batch is all or none.
async function importLines(destination, lines) {
  let [stopped, at, done] = [false, 0, 0];
  const dialog = progressDialog(`Import to ${destination}`, () => (stopped = true));
  try {
    while (at < lines.length) {
      if (stopped) throw new Error("The import was stopped.");
      let end = at + 1;
      for (let size = sizeOf(lines[at]); end < lines.length; end++)
        if ((size += sizeOf(lines[end])) > BATCH_BYTES) break;
      const batch = lines.slice(at, end).filter((line) => line.trim());
      if (batch.length > 0)
        done += (await post("import", `{"destination":${JSON.stringify(destination)},"messages":[${batch}]}`)).sent;
      at = end;
      dialog.update(`Imported ${plural(done, "message")}`, at, lines.length);
    }
    dialog.end(`Imported ${plural(done, "message")}`, true);
  } catch (error) {
    dialog.end(`Imported ${plural(done, "message")}, all those before line ${at + 1}. ${error.message}`, false);
  }
}

function checkLine(line, i) {
  if (sizeOf(line) > BATCH_BYTES)
    throw new Error(`Line ${i + 1} is over ${bytes(BATCH_BYTES)}, so nothing was imported. Use millrace import.`);
  try {
    if (line.trim()) JSON.parse(line);
  } catch {
    throw new Error(`Line ${i + 1} is not JSON, so nothing was imported.`);
  }
}

export function importDialog(destination) {
  ask({
    title: `Import to ${destination}`,
    fields: field("A file that Export or millrace export wrote", "file", { type: "file", required: true }),
    label: "Import",
    async action({ file }) {
      const lines = (await file.text()).split("\n");
      lines.forEach(checkLine);
      importLines(destination, lines);
    },
  });
}
