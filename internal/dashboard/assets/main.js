import { getJSON, promptForToken } from "./api.js";
import { createBatchesPanel } from "./batches.js";
import { createBreakersPanel } from "./breakers.js";
import { createChartsPanel } from "./charts.js";
import { createDeadLettersPanel } from "./dlq.js";
import { formatTime } from "./format.js";
import { createJobPanel } from "./job.js";
import { createLevelPanel } from "./level.js";
import { createPipelinesPanel } from "./pipelines.js";
import { rateTracker } from "./rates.js";
import { createWorkersPanel } from "./workers.js";

const pollIntervalMS = 2000;
const trackRates = rateTracker();
// startNextPoll ends the current wait between polls.
let startNextPoll;
// lastStatusTime is the server's time in the last status that was received.
let lastStatusTime;

const app = {
  refresh: () => startNextPoll?.(),
  openJob: (id) => panels.forEach((panel) => panel.openJob?.(id)),
};

// Each function takes app and returns {node, update(status, points)}. update is called after every poll.
const panels = [
  createLevelPanel, createChartsPanel, createBreakersPanel, createPipelinesPanel, createWorkersPanel, createBatchesPanel,
  createDeadLettersPanel, createJobPanel,
].map((createPanel) => createPanel(app));
document.querySelector("main").append(...panels.map((panel) => panel.node));

/** Shows whether the last poll succeeded. error is undefined if it did. */
function showConnectionState(error) {
  const banner = document.getElementById("lost");
  document.body.classList.toggle("live", !error);
  document.getElementById("contact").textContent = error ? "No contact" : `Live · ${formatTime(lastStatusTime)}`;
  banner.hidden = !error;
  if (!error) return;

  const summary = lastStatusTime ? `Lost contact: this page shows the state at ${formatTime(lastStatusTime)}` : "No contact yet";
  document.title = "No contact · Holdfast";
  banner.textContent = `${summary} (${error.message}). Retrying.`;
}

for (;;) {
  const nextPoll = new Promise((resolve) => (startNextPoll = resolve));
  try {
    const status = await getJSON("status");
    const points = trackRates(status);
    lastStatusTime = status.at;
    showConnectionState();
    for (const panel of panels) panel.update(status, points);
  } catch (error) {
    showConnectionState(error);
    if (error.status === 401) await promptForToken().then(startNextPoll);
  }
  setTimeout(startNextPoll, pollIntervalMS);
  await nextPoll;
}
