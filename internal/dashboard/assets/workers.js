import { createElement, renderMuted, renderPanel, renderTable, updateChildren } from "./dom.js";
import { formatInterval, formatNumber, formatUSD, truncateText } from "./format.js";

const columns = ["Worker", "Up", "Leased / slots", "Done", "Dead", "Spent"];

const renderRow = (worker, now) => [
  createElement("span", { title: worker.id },
    createElement("b", {}, truncateText(worker.host, 20)), renderMuted(` ${worker.id.slice(-6)}`)),
  formatInterval(worker.started, now),
  `${formatNumber(worker.held)} / ${formatNumber(worker.concurrency)}`,
  formatNumber(worker.totals.done),
  formatNumber(worker.totals.dead),
  formatUSD(worker.totals.cost_usd),
];

export function createWorkersPanel() {
  const body = createElement("div");
  function update(status) {
    const rows = status.workers.map((worker) => renderRow(worker, status.at));
    updateChildren(body, renderTable(columns, rows, "No worker is running."));
  }
  return { node: renderPanel("workers", "Workers", body), update };
}
