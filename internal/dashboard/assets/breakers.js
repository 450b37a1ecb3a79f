import { encodeSegment, postJSON } from "./api.js";
import { createElement, renderBadge, renderButton, renderMuted, renderNote, renderPanel, renderTable, updateChildren } from "./dom.js";
import { formatInterval, formatNumber, formatTime } from "./format.js";

const columns = ["Component", "State", "Since", "Next probe", "Failures", "Cause", ""];

function describeNextProbe(circuit, now) {
  if (circuit.forced) return circuit.forced_until ? `forced for ${formatInterval(now, circuit.forced_until)}` : "forced";
  if (circuit.state === "half_open") return "probing";
  if (circuit.next_probe) {
    return new Date(circuit.next_probe) > new Date(now) ? `in ${formatInterval(now, circuit.next_probe)}` : "with the next job";
  }
  return circuit.paused_until && `rate-limited for ${formatInterval(now, circuit.paused_until)}`;
}

export function createBreakersPanel(app) {
  const body = createElement("div");

  function renderRow(circuit, now) {
    const postAction = (action) => postJSON(`circuits/${encodeSegment(circuit.name)}/${action}`).then(app.refresh);
    const renderAction = (text, action) => renderButton(text, `${text} ${circuit.name}`, () => postAction(action));
    const isForcedTo = (state) => circuit.forced && circuit.state === state;
    return [
      createElement("b", {}, circuit.name),
      renderBadge(circuit.state),
      circuit.since && [formatTime(circuit.since), renderMuted(` ${formatInterval(circuit.since, now)} ago`)],
      describeNextProbe(circuit, now),
      formatNumber(circuit.failure_count),
      renderNote(circuit.cause),
      createElement("div", { class: "bar" },
        circuit.forced && renderAction("Back to auto", "auto"),
        !isForcedTo("open") && renderAction("Force open", "open"),
        !isForcedTo("closed") && renderAction("Force closed", "close")),
    ];
  }

  function update(status) {
    const closedLast = status.circuits.toSorted((a, b) => (a.state === "closed") - (b.state === "closed"));
    const rows = closedLast.map((circuit) => renderRow(circuit, status.at));
    updateChildren(body, renderTable(columns, rows, "No component has a breaker yet."));
  }
  return { node: renderPanel("breakers", "Breakers", body), update };
}
