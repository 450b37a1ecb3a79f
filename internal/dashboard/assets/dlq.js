import { encodeSegment, getJSON, postJSON } from "./api.js";
import {
  createElement, renderBadge, renderButton, renderError, renderMuted, renderNote, renderPanel, renderTable, showDialog, showToast,
  updateChildren,
} from "./dom.js";
import { formatCount, formatNumber, formatPayload, formatTime, truncateText } from "./format.js";

const pageSize = 10;
const columns = ["Job", "Pipeline", "Died", "Error", "Cause", "Input", ""];

/**
 * Fills a filter's select with each name in countByName. The selected name stays even when its count reaches zero,
 * so that the filter never widens without the user's action.
 */
function updateFilterOptions(select, anyLabel, countByName) {
  const selected = select.value;
  const counts = new Map([...(selected ? [[selected, 0]] : []), ...Object.entries(countByName ?? {})]);
  const options = [...counts.keys()].sort()
    .map((name) => createElement("option", { value: name }, `${name} (${formatNumber(counts.get(name))})`));
  updateChildren(select, createElement("option", { value: "" }, anyLabel), options);
  select.value = selected;
}

async function replayMatching(filter) {
  const postReplay = (isDryRun) => postJSON("dlq/replay", JSON.stringify({ all: true, ...filter, dry_run: isDryRun }));
  const { matched } = await postReplay(true);
  if (!matched) return showToast("No dead letter matches.");

  const scope = `${filter.pipeline ?? "every pipeline"} with ${filter.error ?? "any error"}`;
  const body = createElement("p", {}, `The dead letters of ${scope} run again, and their calls are paid for. Finished steps are kept.`);
  await showDialog(`Replay ${formatCount(matched, "job")}?`, body, "Replay", async () => {
    const report = await postReplay(false);
    const summary = `Replayed ${formatNumber(report.replayed ?? 0)} of ${formatNumber(report.matched)}.`;
    if (report.stopped) showToast(`${summary} Stopped, because most of them died again.`, "bad");
    else showToast(summary);
  });
}

function resolveDeadLetter(id) {
  const input = createElement("textarea", { rows: 6, required: true, "aria-label": "Output" });
  const body = [createElement("p", {}, "The job completes with this output. Write JSON, with quotes around plain text."), input];
  return showDialog(`Resolve ${id}`, body, "Resolve", async () => {
    JSON.parse(input.value); // This only validates. The text is sent as it was typed.
    await postJSON(`dlq/resolve/${encodeSegment(id)}`, `{"output":${input.value}}`);
    showToast(`Resolved ${id}.`);
  });
}

export function createDeadLettersPanel(app) {
  const body = createElement("div");
  const pager = createElement("span", { class: "bar" });
  const pipelineSelect = createElement("select", { "aria-label": "Pipeline", onchange: () => goToPage([0]) });
  const errorSelect = createElement("select", { "aria-label": "Error type", onchange: () => goToPage([0]) });
  // cursors has the cursor of every page from the first to the current one.
  let cursors = [0];
  // The response to any request but the latest is discarded.
  let latestRequestID = 0;
  let pendingLoad;

  const getFilter = () => ({ pipeline: pipelineSelect.value || undefined, error: errorSelect.value || undefined });

  function goToPage(newCursors) {
    cursors = newCursors;
    return loadPage();
  }

  async function replayDeadLetter(id) {
    await postJSON(`dlq/retry/${encodeSegment(id)}`);
    showToast(`Replaying ${id}.`);
    app.openJob(id);
    app.refresh();
  }

  function renderRow(deadLetter) {
    const { id, error } = deadLetter;
    return [
      createElement("span", { class: "link" }, renderButton(truncateText(id, 32), `Show ${id}`, () => app.openJob(id))),
      deadLetter.pipeline,
      deadLetter.ended_at && formatTime(deadLetter.ended_at),
      [error && renderBadge(error.type), deadLetter.will_retry && renderMuted(" will retry")],
      renderNote(error?.message),
      renderNote(formatPayload(deadLetter.input, 300)),
      createElement("div", { class: "bar" },
        renderButton("Replay", `Replay ${id}`, () => replayDeadLetter(id)),
        renderButton("Resolve…", `Resolve ${id}`, () => resolveDeadLetter(id).then(app.refresh))),
    ];
  }

  async function loadPage() {
    latestRequestID++;
    const requestID = latestRequestID;
    const page = await getJSON("dlq", { ...getFilter(), limit: pageSize, cursor: cursors.at(-1) }).catch((failure) => ({ failure }));
    if (requestID !== latestRequestID) return;
    if (page.failure) return updateChildren(body, renderError(page.failure.message));

    updateChildren(body, renderTable(columns, (page.letters ?? []).map(renderRow), "No dead letters here."));
    updateChildren(pager,
      cursors.length > 1 && renderButton("Previous", "Previous page", () => goToPage(cursors.slice(0, -1))),
      renderMuted(`Page ${cursors.length}`),
      page.next_cursor && renderButton("Next", "Next page", () => goToPage([...cursors, page.next_cursor])));
  }

  function update({ dlq }) {
    updateFilterOptions(pipelineSelect, "All pipelines", dlq.by_pipeline);
    updateFilterOptions(errorSelect, "All errors", dlq.by_error_type);
    pendingLoad ??= loadPage().finally(() => (pendingLoad = null));
  }

  const replayButton = renderButton("Replay all matching…", "Replay all matching", () => replayMatching(getFilter()).then(app.refresh));
  const toolbar = createElement("div", { class: "bar tools" }, pipelineSelect, errorSelect, replayButton, pager);
  return { node: renderPanel("dlq", "Dead letters", toolbar, body), update };
}
