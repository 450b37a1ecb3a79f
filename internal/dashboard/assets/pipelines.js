import { encodeSegment, postJSON } from "./api.js";
import { createElement, renderBadge, renderButton, renderPanel, renderTable, updateChildren } from "./dom.js";
import { formatInterval, formatNumber } from "./format.js";

const columns = ["Pipeline", "Level", "Pending", "Waiting", "Oldest job", ""];

export function createPipelinesPanel(app) {
  const body = createElement("div");

  function renderRow(pipeline, status) {
    const level = status.health.pipelines?.[pipeline.name];
    const actionText = pipeline.paused ? "Resume" : "Pause";
    const postAction = () => postJSON(`pipelines/${encodeSegment(pipeline.name)}/${actionText.toLowerCase()}`).then(app.refresh);
    return [
      createElement("b", {}, pipeline.name),
      [typeof level === "string" && renderBadge(level), " ", pipeline.paused && renderBadge("paused")],
      formatNumber(pipeline.pending),
      formatNumber(pipeline.waiting),
      pipeline.oldest && formatInterval(pipeline.oldest, status.at),
      createElement("div", { class: "bar" }, renderButton(actionText, `${actionText} ${pipeline.name}`, postAction)),
    ];
  }

  function update(status) {
    const rows = status.pipelines.map((pipeline) => renderRow(pipeline, status));
    updateChildren(body, renderTable(columns, rows, "No worker has registered a pipeline."));
  }
  return { node: renderPanel("pipelines", "Pipelines", body), update };
}
