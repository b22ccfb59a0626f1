// From the server's running totals to the points of the charts.

const KEPT_SECONDS = 600;
export const SMOOTH_SECONDS = 30;
const LONGEST_STEP_SECONDS = 20; // a longer one is a gap in the charts
const COUNTED = ["totals", "sources", "latency", "lag"];

const share = (part, whole) => (whole > 0 ? part / whole : null);

function subtract(after, before) {
  return Object.fromEntries(Object.entries(after).map(([key, n]) => [key, n - (before[key] ?? 0)]));
}

function sum(steps, group) {
  const total = {};
  for (const step of steps) {
    for (const [key, n] of Object.entries(step[group])) total[key] = (total[key] ?? 0) + n;
  }
  return total;
}

/** As Prometheus does it: values are taken to spread evenly within a bucket. */
export function quantile(buckets, level) {
  const wanted = level * buckets["+Inf"];
  if (!(wanted > 0)) return null;
  const bounds = Object.entries(buckets)
    .filter(([bound]) => bound !== "+Inf")
    .map(([bound, within]) => [Number(bound), within])
    .sort((one, other) => one[0] - other[0]);
  let [low, below] = [0, 0];
  for (const [high, within] of bounds) {
    if (within >= wanted) return low + ((high - low) * (wanted - below)) / (within - below);
    [low, below] = [high, within];
  }
  return low;
}

export class Series {
  points = [];
  #steps = [];
  #latest = new Map(); // by process, since totals of different processes cannot be compared

  add(pulse) {
    const { time } = pulse, before = this.#latest.get(pulse.process);
    this.#latest.set(pulse.process, pulse);
    this.points = this.points.filter((point) => point.time > time - KEPT_SECONDS);
    if (!before || time <= before.time) return;
    const seconds = time - before.time;
    if (seconds > LONGEST_STEP_SECONDS) return void this.points.push({ time });
    const changes = COUNTED.map((group) => [group, subtract(pulse[group], before[group])]);
    const step = { time, ...Object.fromEntries(changes) };
    this.#steps = [...this.#steps.filter((one) => one.time > time - SMOOTH_SECONDS), step];
    const [totals, sources, latency, lag] = COUNTED.map((group) => sum(this.#steps, group));
    if (time - this.points.at(-1)?.time > LONGEST_STEP_SECONDS) this.points.push({ time });
    this.points.push({
      time,
      events: step.totals.events / seconds,
      slates: step.totals.slates / seconds,
      lagMedian: quantile(lag, 0.5),
      lagTail: quantile(lag, 0.99),
      latencyMedian: quantile(latency, 0.5),
      latencyTail: quantile(latency, 0.99),
      clickRate: share(totals.clicks, totals.shown_items),
      fallbackShare: share(totals.fallback_slates, totals.slates),
      sources,
    });
  }
}
