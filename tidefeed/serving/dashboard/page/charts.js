// What is charted.

import { lineChart } from "./chart.js";
import { empty, hint, html } from "./dom.js";
import { count, duration, figure, percent } from "./format.js";
import { SMOOTH_SECONDS, Series } from "./series.js";

const overall = (part, whole) => (whole ? ` ${percent(part / whole)} over all time.` : "");
const NO_LISTS = "No lists were recorded";

const LINES = [
  {
    title: "Traffic",
    lines: { events: "events/s", slates: "lists/s" },
    write: figure,
    least: 1,
    note: () => "Interactions learned, and lists recorded.",
  },
  {
    title: "Latency",
    lines: { latencyMedian: "p50", latencyTail: "p99" },
    write: duration,
    least: 0.001,
    quiet: "No lists were asked for",
    note: () => "Time that this server spends on /v1/recommend.",
  },
  {
    title: "Lag",
    lines: { lagMedian: "p50", lagTail: "p99" },
    write: duration,
    least: 0.001,
    quiet: "No events have arrived",
    note: ({ levels }) =>
      "From an event's arrival until lists reflect it." +
      (levels.log_lag === null ? "" : ` Log entries waiting: ${count(levels.log_lag)}.`),
  },
  {
    title: "Click rate",
    lines: { clickRate: "of shown items" },
    write: percent,
    least: 0.01,
    quiet: "No items were shown",
    note: ({ totals }) => `Items that were acted on.${overall(totals.clicks, totals.shown_items)}`,
  },
  {
    title: "Fallback share",
    lines: { fallbackShare: "of lists" },
    write: percent,
    least: 0.01,
    quiet: NO_LISTS,
    note: ({ totals }) =>
      `Lists with nothing personal.${overall(totals.fallback_slates, totals.slates)}`,
  },
];

const total = (counts) => Object.values(counts).reduce((sum, one) => sum + one, 0);

function sourceChart() {
  const body = html("div"), note = hint();
  const caption = html("figcaption", {}, html("h2", {}, "Sources"));

  function draw(points, pulse) {
    const lately = points.at(-1)?.sources ?? {};
    const counts = total(lately) ? lately : pulse.sources;
    const ranked = Object.entries(counts).filter(([, n]) => n).sort((a, b) => b[1] - a[1]);
    const bars = ranked.map(([source, items]) => {
      const bar = html("span", { class: "fill" });
      bar.style.width = `${(100 * items) / ranked[0][1]}%`;
      const part = items < total(counts) / 1000 ? "<0.1%" : percent(items / total(counts));
      return html("li", {}, html("span", {}, source), html("span", {}, bar), html("span", {}, part));
    });
    body.replaceChildren(bars.length ? html("ol", { class: "bars" }, bars) : empty(NO_LISTS));
    const when = counts === lately ? `in the last ${SMOOTH_SECONDS} s` : "over all time";
    note.textContent = `Share of the credit for listed items, ${when}.`;
  }
  return { element: html("figure", { class: "panel chart" }, caption, body, note), draw };
}

/** Returns the function that takes each pulse. */
export function mountCharts(section) {
  const series = new Series(), charts = [...LINES.map(lineChart), sourceChart()];
  section.append(...charts.map((chart) => chart.element));
  return (pulse) => {
    series.add(pulse);
    for (const chart of charts) chart.draw(series.points, pulse);
  };
}
