// Long actions, which the broker runs in the background: following one, and the list of all.
import { get, post } from "./api.js";
import { act, progressDialog } from "./dialogs.js";
import { button, name, styled, tag } from "./dom.js";
import { count, notes, plural, time } from "./format.js";
import { table } from "./table.js";

const POLL_MS = 250;
const DONE = { move: "Moved", copy: "Copied", remove: "Deleted", retry: "Retried" };
const TONES = { running: "first", done: "good", failed: "bad", cancelled: "warn" };

const cancel = (job) => act(() => post("cancel", { job }).then(() => ""));

const summary = (job) => notes(
  `${DONE[job.action]} ${plural(job.done, "message")}`,
  job.skipped > 0 && `skipped ${count(job.skipped)} that ${job.action === "retry" ? "cannot go back" : "are in flight"}`,
  job.state === "cancelled" && "stopped", job.error);

async function follow(job, title) {
  const dialog = progressDialog(title, () => cancel(job.job));
  const { startedAt } = job;
  try {
    while (job.state === "running") {
      dialog.update(summary(job), job.examined, job.total);
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
      const [latest] = (await get("jobs", { job: job.job })).jobs;
      if (latest?.startedAt !== startedAt) throw new Error("The broker no longer knows of this job.");
      job = latest;
    }
    dialog.end(summary(job), job.state === "done" && job.skipped === 0);
  } catch (error) {
    dialog.end(`${summary(job)} when last seen. ${error.message}`, false);
  }
}

// Returns once the broker has taken the job on. A dialog then follows it.
export async function startJob(action, request, title) {
  follow(await post(action, { ...request, background: true }), title);
}

export const jobTable = () => table({
  part: "jobs",
  title: "Jobs",
  sort: "-job",
  key: (item) => `${item.job} ${item.startedAt}`,
  empty: "No messages have been moved, copied, deleted or retried lately.",
  columns: [
    {
      label: "Job",
      sort: "-job",
      cell: (item) => [
        name(`${item.action} ${item.source ?? ""}${item.to ? ` to ${item.to}` : ""}`),
        tag(TONES[item.state], item.state), styled("div", "bad", item.error),
      ],
    },
    { label: "User", text: true, cell: (item) => item.user ?? "–" },
    { label: "Started", text: true, cell: (item) => time(item.startedAt) },
    { label: "Examined", cell: (item) => `${count(item.examined)} of ${count(item.total)}` },
    { label: "Done", sort: "-done", cell: (item) => count(item.done) },
    { label: "Skipped", sort: "-skipped", cell: (item) => count(item.skipped) },
    { cell: (item) => item.state === "running" && button("Stop", () => cancel(item.job), "risky") },
  ],
});
