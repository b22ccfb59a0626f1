// The readouts of A/B tests, by user and by producer.

import { badge, code, empty, hint, html, isolated, panel, svg, table } from "./dom.js";
import { count, figure, lift, moment, percent, plural, signed } from "./format.js";

const SHOWN_PRODUCERS = 20;
const LEAK = "One variant has taken exposure from the other, so these changes may be overstated.";
const PRODUCER_COLUMNS = {
  exposures: "Exposures",
  clicks: "Clicks",
  purchases: "Purchases",
  places_under_control: "Places if all control",
  places_under_treatment: "Places if all treated",
};

/** The interval against zero. Each row has its own scale. */
function whisker({ difference, low, high, significant }) {
  if (low === null || high === null) return "";
  const reach = Math.max(Math.abs(low), Math.abs(high), Math.abs(difference)) || 1;
  const x = (value) => 60 + (54 * value) / reach;
  const tone = significant ? (difference > 0 ? "good" : "bad") : "";
  return svg(
    "svg",
    { class: `whisker ${tone}`, viewBox: "0 0 120 20", "aria-hidden": true },
    svg("path", { class: "zero", d: "M60 0V20" }),
    svg("path", { d: `M${x(low)} 10H${x(high)}` }),
    svg("circle", { cx: x(difference), cy: 10, r: 3.5 }),
  );
}

function interval({ low, high }) {
  if (low === null) return high === null ? "too few" : `${signed(high)} or less`;
  return high === null ? `${signed(low)} or more` : `${signed(low)} to ${signed(high)}`;
}

/** The outcome comes first, since a narrow screen shows little else. */
function row(metric, change, means) {
  const verdict = change.difference > 0 ? badge("higher", "good") : badge("lower", "bad");
  return [
    metric.replaceAll("_", " "),
    change.significant ? verdict : badge("not clear"),
    lift(change.lift),
    ...means,
    signed(change.difference),
    interval(change),
    whisker(change),
  ];
}

function comparison(control, arm) {
  const rows = Object.entries(arm.changes).map(([metric, change]) =>
    row(metric, change, [control, arm].map((one) => figure(one.metrics[metric].mean))),
  );
  if (!rows.length) return empty(`${arm.name} cannot be compared yet: both sides need data.`);
  if (arm.incremental_purchases) {
    rows.push(row("incremental purchases", arm.incremental_purchases, ["", ""]));
  }
  const header = ["Metric", "Verdict", "Lift", control.name, arm.name, "Change", "95% interval", ""];
  return table(`${arm.name} against ${control.name}`, header, rows, 2);
}

function producerTable(producers) {
  const rows = producers.slice(0, SHOWN_PRODUCERS).map((one) => [
    isolated(one.producer_id),
    one.variant,
    ...Object.keys(PRODUCER_COLUMNS).map((key) => count(one[key])),
  ]);
  const header = ["Most exposed producers", "Variant", ...Object.values(PRODUCER_COLUMNS)];
  return table("Producers", header, rows, 2);
}

function readout({ name, by, first, last, sample_ratio, variants, switched, leaks, producers }) {
  const [control, ...others] = variants;
  const arms = variants.map(
    (arm) => `${arm.name}: ${plural(arm.units, by)}, planned ${percent(arm.share)}`,
  );
  const mismatch = `The ${by}s did not fall into the variants as planned ` +
    `(p = ${sample_ratio.p_value.toPrecision(2)}), so do not trust these figures.`;
  return panel(
    [name, " ", badge(`by ${by}`, "accent")],
    hint([`${moment(first)} to ${moment(last)}`, ...arms].join(" · ")),
    sample_ratio.mismatch && html("p", { class: "notice" }, mismatch),
    leaks && html("p", { class: "notice" }, LEAK),
    switched > 0 && hint(`${plural(switched, "user")} changed variant at a login.`),
    others.map((arm) => comparison(control, arm)),
    producers.length > 0 && producerTable(producers),
  );
}

export function drawExperiments({ as_of, experiments }) {
  if (!experiments.length) {
    const advice = ["No list has been recorded in an experiment. Declare one under ",
      code("[experiments]"), " in the settings, and its readout appears here."];
    return [panel("Experiments", empty(...advice))];
  }
  const caveat = hint(
    `As of ${moment(as_of)}. A verdict holds for one look at one figure: `,
    "watch many for long enough and some will stand out by chance, so fix the end date first.",
  );
  return [...experiments.map(readout), caveat];
}
