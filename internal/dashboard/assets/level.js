import { createElement, getStyle, updateChildren } from "./dom.js";
import { formatCount, formatInterval, formatNumber, formatTime, formatUSD, sumBy } from "./format.js";

const descriptionByLevel = {
  full: "Every pipeline has its first choice.",
  degraded: "Jobs finish, but not all with their first choice.",
  minimal: "Some jobs get only a last-resort or partial answer.",
  emergency: "Some jobs cannot finish.",
};

const renderFigure = (name, value, detail) => createElement("div", { class: "figure" },
  createElement("div", {}, name), createElement("strong", {}, value), createElement("div", {}, detail));

function renderOutage(componentName, status) {
  const circuit = status.circuits.find(({ name }) => name === componentName);
  return createElement("li", {}, createElement("b", {}, componentName), circuit?.forced ? " is forced open" : " is down",
    circuit?.since && ` since ${formatTime(circuit.since)} (${formatInterval(circuit.since, status.at)})`);
}

const renderReason = ({ pipeline, message }) => createElement("li", {}, createElement("b", {}, pipeline), `: ${message}`);

function renderHistory({ state, backlog, reason }) {
  return (state === "behind" || state === "unavailable") && createElement("li", {}, createElement("b", {}, "The history"),
    ` is ${state}, with ${formatCount(backlog, "result")} to archive: ${reason}`);
}

function describeLevel({ health, history, workers }) {
  if (workers.length === 0) return "No worker is running.";
  if (history.state === "unavailable") return "Jobs with ids are refused until the history is available.";
  return descriptionByLevel[health.degradation_level];
}

function renderHealth(status) {
  const { health, pipelines } = status;
  const outages = (health.down ?? []).map((name) => renderOutage(name, status));
  // Open breakers are already listed as outages.
  const reasons = (health.reasons ?? []).filter((reason) => reason.type !== "breaker_open").map(renderReason);
  const pausedNames = pipelines.filter((pipeline) => pipeline.paused).map((pipeline) => pipeline.name);
  return createElement("div", { class: "health" },
    createElement("h2", {}, health.degradation_level),
    createElement("div", {}, describeLevel(status)),
    createElement("ul", {}, renderHistory(status.history), outages, reasons,
      pausedNames.length > 0 && createElement("li", {}, `Paused: ${pausedNames.join(", ")}`)));
}

function renderBacklog({ pipelines, at }) {
  const oldestTimes = pipelines.filter((pipeline) => pipeline.oldest).map((pipeline) => Date.parse(pipeline.oldest));
  const pendingCount = sumBy(pipelines, (pipeline) => pipeline.pending);
  const waitingCount = sumBy(pipelines, (pipeline) => pipeline.waiting);
  const detail = oldestTimes.length ? `oldest ${formatInterval(Math.min(...oldestTimes), at)}` : `${formatNumber(waitingCount)} waiting`;
  return renderFigure("Backlog", formatNumber(pendingCount + waitingCount), detail);
}

export function createLevelPanel() {
  const node = createElement("div", { id: "level" });
  function update(status, points) {
    const level = status.health.degradation_level;
    const rates = points.at(-1);
    document.title = `${level} · Holdfast`;
    updateChildren(node, createElement("section", { class: `summary ${getStyle(level)}` },
      renderHealth(status),
      renderBacklog(status),
      renderFigure("Dead letters", formatNumber(status.dlq.total), rates && `${formatNumber(rates.dead * 60)} new per minute`),
      renderFigure("Spend per hour", rates ? formatUSD(rates.cost_usd * 3600) : "…",
        rates && `${formatUSD(rates.retry_cost_usd * 3600)} on retries`),
      renderFigure("Spent by running workers", formatUSD(status.totals.cost_usd), formatCount(status.workers.length, "worker"))));
  }
  return { node, update };
}
