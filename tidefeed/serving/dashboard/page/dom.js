// Building elements. Strings only ever become text nodes, so nothing is read as markup.

export const byId = (id) => document.getElementById(id);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

export const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Users' text, kept from turning the writing direction of what is around it. */
export const isolated = (text) => html("bdi", {}, text);

/** A screen reader speaks at every write to a live region, so the same text is not written again. */
export function say(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** The first `textColumns` hold words, and the others figures. */
export function table(label, header, rows, textColumns = 1) {
  const cells = (tag, row) =>
    row.map((cell, column) => html(tag, column < textColumns ? {} : { class: "figure" }, cell));
  return html(
    "div",
    { class: "scroll", tabindex: 0, role: "region", "aria-label": label },
    html(
      "table",
      {},
      html("thead", {}, html("tr", {}, cells("th", header))),
      html("tbody", {}, rows.map((row) => html("tr", {}, cells("td", row)))),
    ),
  );
}

export const panel = (title, ...children) =>
  html("section", { class: "panel" }, html("h2", {}, title), ...children);
export const hint = (...text) => html("p", { class: "hint" }, ...text);
export const empty = (...text) => html("p", { class: "empty" }, ...text);
export const code = (text) => html("code", {}, text);
export const badge = (text, tone = "") => html("span", { class: `badge ${tone}` }, text);

/** Wraps `work` so that a call can tell whether a later one has overtaken it. */
export function latestOnly(work) {
  let calls = 0;
  return (...values) => {
    const own = ++calls;
    return work(() => own === calls, ...values);
  };
}
