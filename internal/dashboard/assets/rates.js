import { sumBy } from "./format.js";

/** How far back the points go. */
export const historyMS = 10 * 60 * 1000;
/** Each point is the mean of the samples in this period. */
const smoothingMS = 10 * 1000;
const counters = ["done", "dead", "calls", "retries", "cost_usd", "retry_cost_usd"];
const mapCounters = (getValue) => Object.fromEntries(counters.map((counter) => [counter, getValue(counter)]));

/**
 * Returns a function that takes each status and returns the points so far. A point has a time and each counter's rate
 * per second. A worker's counters are compared only with its own previous ones, so a worker that joins, restarts or
 * misses a poll causes no spike.
 */
export function rateTracker() {
  const previousByWorkerID = new Map();
  let samples = [];
  return (status) => {
    const at = Date.parse(status.at);
    const workerRates = [];
    for (const { id, started, totals } of status.workers) {
      const previous = previousByWorkerID.get(id);
      if (previous?.started === started && at > previous.at) {
        workerRates.push(mapCounters((counter) => (Math.max(0, totals[counter] - previous.totals[counter]) * 1000) / (at - previous.at)));
      }
      previousByWorkerID.set(id, { at, started, totals });
    }

    for (const [id, previous] of previousByWorkerID) {
      if (at - previous.at > historyMS) previousByWorkerID.delete(id);
    }
    samples = samples.filter((sample) => at - sample.at < historyMS);

    if (workerRates.length || !status.workers.length) {
      const sample = { at, rates: mapCounters((counter) => sumBy(workerRates, (rates) => rates[counter])) };
      samples.push(sample);
      const recent = samples.filter((other) => at - other.at < smoothingMS);
      sample.point = { at, ...mapCounters((counter) => sumBy(recent, (other) => other.rates[counter]) / recent.length) };
    }
    return samples.map((sample) => sample.point);
  };
}
