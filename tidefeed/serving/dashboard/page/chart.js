// A small line chart. A pointer or the arrow keys pick the point whose values are written above it.

import { html, svg } from "./dom.js";
import { clock } from "./format.js";

const LEAST_SECONDS = 30;

function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 3, 4, 5, 6, 8, 10].find((step) => step * power >= value);
}

/** The stretches of points that have a value. */
function runs(points, key) {
  const found = [[]];
  for (const point of points) point[key] == null ? found.push([]) : found.at(-1).push(point);
  return found.filter((run) => run.length);
}

/** `lines` maps the key of a point's value to its label. Returns the element, and `draw`. */
export function lineChart({ title, note, lines, write, least, quiet }) {
  const keys = Object.keys(lines);
  const values = keys.map(() => html("strong"));
  const readout = keys.map((key, index) =>
    html("span", { class: `line-${index}` }, values[index], " ", lines[key]),
  );
  const stretched = { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true };
  const drawing = svg("svg", stretched);
  const [top, from, to, blank] = ["top", "from", "to", "blank"].map((name) =>
    html("span", { class: name }),
  );
  const plot = html("div", { class: "plot", tabindex: 0, role: "img" }, drawing, top, blank);
  const aside = html("p", { class: "hint" });
  const element = html(
    "figure",
    { class: "panel chart" },
    html("figcaption", {}, html("h2", {}, title), html("p", { class: "readout" }, readout)),
    plot,
    html("p", { class: "axis" }, from, to),
    aside,
  );
  let points = [], start = 0, end = 1, picked = null;

  function paint() {
    const highest = Math.max(least, ...points.flatMap((one) => keys.map((key) => one[key] ?? 0)));
    const ceiling = roundUp(highest);
    const x = (point) => (100 * (point.time - start)) / (end - start);
    const shapes = keys.flatMap((key, index) =>
      runs(points, key).flatMap((run) => {
        const path = `M${run.map((one) => `${x(one)} ${100 - (100 * one[key]) / ceiling}`).join("L")}`;
        const area = svg("path", { class: "area", d: `${path}V100H${x(run[0])}Z` });
        return [...(index ? [] : [area]), svg("path", { class: `line-${index}`, d: `${path}h0` })];
      }),
    );
    const cursor = picked ? [svg("path", { class: "cursor", d: `M${x(picked)} 0V100` })] : [];
    drawing.replaceChildren(...shapes, ...cursor);
    const point = picked ?? points.at(-1) ?? {};
    keys.forEach((key, index) => (values[index].textContent = write(point[key])));
    top.textContent = shapes.length ? write(ceiling) : "";
    blank.textContent = shapes.length ? "" : points.length ? `${quiet} in this time` : "Measuring…";
    from.textContent = clock(start);
    to.textContent = picked ? `at ${clock(picked.time)}` : "now";
    const spoken = readout.map((one) => one.textContent).join(", ");
    plot.setAttribute("aria-label", `${title}, ${to.textContent}: ${spoken}`);
  }

  function pick(point) {
    picked = point;
    paint();
  }

  plot.addEventListener("pointermove", ({ clientX }) => {
    const box = plot.getBoundingClientRect();
    const time = start + ((end - start) * (clientX - box.x)) / box.width;
    pick(points.find((point) => point.time >= time));
  });
  plot.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!step) return;
    event.preventDefault();
    pick(points[Math.max(0, (picked ? points.indexOf(picked) : points.length - 1) + step)]);
  });
  for (const name of ["pointerleave", "blur"]) plot.addEventListener(name, () => pick(null));

  function draw(latest, pulse) {
    [points, end] = [latest, pulse.time];
    start = Math.min(points[0]?.time ?? end, end - LEAST_SECONDS);
    aside.textContent = note(pulse);
    pick(points.includes(picked) ? picked : null);
  }
  return { element, draw };
}
