import { getJSON, postJSON } from "./api.js";
import {
  createElement, renderBadge, renderButton, renderError, renderMuted, renderNote, renderPanel, renderTable, showDialog, updateChildren,
} from "./dom.js";
import { formatCount, formatNumber, formatUSD } from "./format.js";

const columns = ["Batch", "Pipeline", "State", "Progress", "Spent", "Reason", ""];

// The name is sent in the query, because browsers remove "." and ".." from a path.
function postAction(batch, action, parameters) {
  return postJSON(`batches/?${new URLSearchParams({ id: `${batch.name}/${action}`, ...parameters })}`);
}

const pauseBatch = (batch) => postAction(batch, "pause");

function resumeBatch(batch) {
  if (!batch.budget_usd) return postAction(batch, "resume");
  const input = createElement("input", {
    type: "number", min: 0, step: "any", required: true, value: batch.budget_usd, "aria-label": "Budget in USD",
  });
  const body = [createElement("p", {}, `Its budget in USD, which includes the ${formatUSD(batch.spent_usd)} spent so far:`), input];
  return showDialog(`Resume ${batch.name}`, body, "Resume", () => postAction(batch, "resume", { budget: input.value }));
}

function cancelBatch(batch) {
  const body = createElement("p", {}, `This cancels ${formatCount(batch.pending, "unfinished row")}. Finished rows keep their results.`);
  return showDialog(`Cancel ${batch.name}?`, body, "Cancel the batch", () => postAction(batch, "cancel"));
}

const isTerminal = (batch) => batch.state === "done" || batch.state === "cancelled";

/** Orders unfinished batches first, and then newer ones first. */
const compareBatches = (a, b) => isTerminal(a) - isTerminal(b) || Date.parse(b.created_at) - Date.parse(a.created_at);

function renderProgress(batch) {
  return [
    createElement("progress", { max: batch.rows || 1, value: batch.done + batch.failed, "aria-label": `Progress of ${batch.name}` }),
    `${formatNumber(batch.done)} of ${formatNumber(batch.rows)} done`,
    batch.failed > 0 && createElement("span", { class: "problem" }, ` · ${formatNumber(batch.failed)} failed`),
    batch.cancelled > 0 && renderMuted(` · ${formatNumber(batch.cancelled)} cancelled`),
  ];
}

export function createBatchesPanel(app) {
  const body = createElement("div");
  let pendingLoad;

  function renderRow(batch) {
    const renderAction = (text, action) => renderButton(text, `${text} batch ${batch.name}`, () => action(batch).then(app.refresh));
    return [
      createElement("b", {}, batch.name),
      batch.pipeline,
      renderBadge(batch.state),
      renderProgress(batch),
      [formatUSD(batch.spent_usd), batch.budget_usd > 0 && renderMuted(` of ${formatUSD(batch.budget_usd)}`)],
      renderNote(batch.reason),
      !isTerminal(batch) && createElement("div", { class: "bar" },
        batch.state === "paused" ? renderAction("Resume", resumeBatch) : renderAction("Pause", pauseBatch),
        renderAction("Cancel", cancelBatch)),
    ];
  }

  async function loadBatches() {
    try {
      const { batches } = await getJSON("batches");
      const rows = batches.toSorted(compareBatches).map(renderRow);
      updateChildren(body, renderTable(columns, rows, "No batches. “submit file” starts one."));
    } catch (error) {
      updateChildren(body, renderError(error.message));
    }
  }

  function update() {
    pendingLoad ??= loadBatches().finally(() => (pendingLoad = null));
  }
  return { node: renderPanel("batches", "Batches", body), update };
}
