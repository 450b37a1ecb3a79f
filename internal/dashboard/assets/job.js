import { getJSON } from "./api.js";
import { createElement, renderBadge, renderError, renderMuted, renderNote, renderPanel, renderTable, updateChildren } from "./dom.js";
import { formatCount, formatNumber, formatPayload, formatTime, formatUSD } from "./format.js";

const renderPayload = (title, value) =>
  value !== undefined && [createElement("h3", {}, title), createElement("pre", {}, formatPayload(value))];
const joinParts = (...parts) => parts.filter(Boolean).join(" · ");

function renderSummary(job) {
  const details = joinParts(job.pipeline, `created ${formatTime(job.created_at)}`, formatCount(job.attempts, "attempt"),
    job.cost_usd != null && formatUSD(job.cost_usd), job.will_retry && "will be retried automatically");
  return createElement("p", { id: "job-state" }, createElement("b", {}, job.id), " ", renderBadge(job.state), " ",
    job.degradation_level && renderBadge(job.degradation_level), " ", renderMuted(details));
}

function renderWaiting(waiting) {
  const until = waiting.until && `until ${formatTime(waiting.until)}`;
  return createElement("p", {}, joinParts(`Waiting: ${waiting.reason}`, waiting.for?.join(", "), until));
}

const renderStepRow = (step) => [
  step.name,
  renderBadge(step.state),
  joinParts(step.agent, step.provider_used),
  renderNote(step.error ?? formatPayload(step.output, 500)),
];

const renderEventRow = (event) => [
  formatTime(event.at),
  renderBadge(event.kind),
  joinParts(event.step, event.agent, event.component),
  createElement("div", { class: "wrap" }, joinParts(event.verdict, event.status, event.reason)),
  event.duration_ms && `${formatNumber(event.duration_ms)} ms`,
  event.cost_usd != null && formatUSD(event.cost_usd),
];

/** deadLetter is null unless the job is dead. */
function renderJob(job, deadLetter) {
  const stepRows = (job.steps ?? []).map(renderStepRow);
  const eventRows = (job.history ?? []).map(renderEventRow);
  return [
    renderSummary(job),
    job.error && renderError(`${job.error.type}: ${job.error.message}`),
    job.waiting && renderWaiting(job.waiting),
    renderPayload("Input", deadLetter?.input),
    renderPayload("Input (base64)", deadLetter?.raw_base64),
    renderPayload("Output", job.output),
    createElement("h3", {}, "Steps"),
    renderTable(["Step", "State", "By", "Result"], stepRows, "No step has started."),
    createElement("h3", {}, "Timeline", job.history_dropped && renderMuted(` (${formatCount(job.history_dropped, "event")} not kept)`)),
    createElement("div", { id: "timeline" },
      renderTable(["Time", "Event", "Where", "Outcome", "Took", "Cost"], eventRows, "Nothing has happened yet.")),
  ];
}

export function createJobPanel() {
  const input = createElement("input", { required: true, placeholder: "Job id", "aria-label": "Job id" });
  const body = createElement("div");
  let jobID;
  // A done job cannot change, so it is not polled.
  let isDone = false;
  // The response to any request but the latest is discarded.
  let latestRequestID = 0;

  async function loadJob() {
    latestRequestID++;
    const requestID = latestRequestID;
    const id = jobID;
    let content;
    try {
      const job = await getJSON("jobs/", { id });
      // Only the dead letter has the input. It may be replayed between the two requests, so its absence is no error.
      const deadLetter = job.state === "dead" ? await getJSON("dlq/", { id }).catch(() => null) : null;
      content = renderJob(job, deadLetter);
      if (requestID === latestRequestID) isDone = job.state === "done";
    } catch (error) {
      content = renderError(error.message);
    }
    if (requestID === latestRequestID) updateChildren(body, content);
  }

  async function openJob(id) {
    jobID = id;
    input.value = id;
    isDone = false;
    await loadJob();
    node.scrollIntoView({ block: "nearest" });
  }

  function onsubmit(event) {
    event.preventDefault();
    openJob(input.value);
  }

  function update() {
    if (jobID && !isDone) loadJob();
  }

  const form = createElement("form", { class: "bar tools", onsubmit }, input, createElement("button", {}, "Look up"));
  const node = renderPanel("job", "Job", form, body);
  return { node, openJob, update };
}
