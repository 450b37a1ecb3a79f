import { createElement, renderPanel, createSVGElement, updateChildren } from "./dom.js";
import { formatNumber, formatPercent, formatTime, formatUSD } from "./format.js";
import { historyMS } from "./rates.js";

const width = 400;
const height = 80;
const minTimeRangeMS = 30000;
/** Points that are at least this far apart are not joined by a line. */
const gapMS = 15000;

/** minScale is the smallest value that the top of the y axis can have. */
const charts = [
  {
    title: "Jobs per minute", formatValue: formatNumber, minScale: 10,
    series: [
      { name: "done", style: "good", getValue: (point) => point.done * 60 },
      { name: "dead", style: "bad", getValue: (point) => point.dead * 60 },
    ],
  },
  {
    title: "Retries", formatValue: formatPercent, minScale: 0.1,
    series: [{ name: "of calls", style: "warn", getValue: (point) => (point.calls ? point.retries / point.calls : 0) }],
  },
  {
    title: "Spend per hour", formatValue: formatUSD, minScale: 0.01,
    series: [
      { name: "total", style: "plain", getValue: (point) => point.cost_usd * 3600 },
      { name: "retries", style: "warn", getValue: (point) => point.retry_cost_usd * 3600 },
    ],
  },
];

/** Rounds value up to one significant digit. */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return Math.ceil(value / unit) * unit;
}

/** Splits points into contiguous segments, so that no line is drawn across a period with no data. */
function splitAtGaps(points) {
  const segments = [];
  points.forEach((point, index) => {
    if (index > 0 && point.at - points[index - 1].at < gapMS) segments.at(-1).push(point);
    else segments.push([point]);
  });
  return segments;
}

function renderChart({ title, formatValue, minScale, series }, points, endTime) {
  const timeRangeMS = Math.min(historyMS, Math.max(minTimeRangeMS, endTime - (points[0]?.at ?? endTime)));
  const maxValue = roundUp(Math.max(minScale, ...series.flatMap(({ getValue }) => points.map(getValue))));
  const getX = (point) => (width * (1 - (endTime - point.at) / timeRangeMS)).toFixed(1);
  const getY = (value) => (height * (1 - value / maxValue)).toFixed(1);

  const plottedSeries = series.map(({ style, getValue }) => splitAtGaps(points).map((segment) => {
    const line = segment.map((point) => `${getX(point)},${getY(getValue(point))}`).join(" ");
    const area = `${getX(segment[0])},${height} ${line} ${getX(segment.at(-1))},${height}`;
    return createSVGElement("g", { class: style },
      createSVGElement("polygon", { points: area }), createSVGElement("polyline", { points: line }));
  }));
  const gridLines = [0, height / 2, height].map((y) => createSVGElement("line", { x2: width, y1: y, y2: y }));
  const legend = series.map(({ name, style, getValue }) => createElement("span", { class: style },
    createElement("b", {}, points.length ? formatValue(getValue(points.at(-1))) : "…"), ` ${name}`));

  const svgAttributes = { viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: "none", role: "img", "aria-label": title };
  return renderPanel(null, title,
    createElement("div", { class: "legend" }, legend),
    createElement("div", { class: "plot" },
      createElement("div", { class: "axis y" },
        [maxValue, maxValue / 2, 0].map((value) => createElement("span", {}, formatValue(value)))),
      createSVGElement("svg", svgAttributes, gridLines, plottedSeries),
      createElement("div", { class: "axis x" },
        createElement("span", {}, formatTime(endTime - timeRangeMS)), createElement("span", {}, "now"))));
}

export function createChartsPanel() {
  const node = createElement("div", { id: "charts" });
  const update = (status, points) => updateChildren(node, charts.map((chart) => renderChart(chart, points, Date.parse(status.at))));
  return { node, update };
}
