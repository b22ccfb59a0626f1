// The lookup of why an item is not in a list.

import { call, pause } from "./api.js";
import { nameOf } from "./cards.js";
import { badge, hint, html, isolated, latestOnly } from "./dom.js";

const TYPING_MS = 200;

/**
 * `request` gives the list's arguments, and `onPick` lets the user act on the item.
 * Returns the function to call when the list has changed.
 */
export function mountWhyNot(section, request, onPick) {
  const input = html("input", {
    "aria-label": "Item title or id",
    placeholder: "Item title or id",
    list: `${section.id}-matches`,
    maxlength: 256,
    autocomplete: "off",
    required: "",
  });
  const matches = html("datalist", { id: `${section.id}-matches` });
  const form = html("form", { class: "inline" }, input, matches, html("button", {}, "Ask"));
  const answer = html("div", { class: "verdict", role: "status" });
  const act = html("button", { type: "button", hidden: "" }, "Click it anyway");
  let asked = null, item = null;

  const suggest = latestOnly(async (isLatest, text) => {
    await pause(TYPING_MS);
    if (!text || !isLatest()) return;
    const found = await call("dashboard/search", { text }).catch(() => []);
    const options = found.map((one) => html("option", { value: one.item_id }, one.title));
    if (isLatest()) matches.replaceChildren(...options);
  });

  const explain = latestOnly(async (isLatest) => {
    if (asked === null) return;
    try {
      const best = await bestMatch(asked);
      const verdict = await call("v1/why-not", { ...request(), item_id: best.item_id });
      if (!isLatest()) return;
      item = best;
      answer.replaceChildren(...inWords(item, verdict));
      act.hidden = !onPick || verdict.cause === "unknown";
    } catch (error) {
      if (!isLatest()) return;
      answer.replaceChildren(html("p", { class: "notice" }, `No answer: ${error.message}.`));
      act.hidden = true;
    }
  });

  input.addEventListener("input", () => suggest(input.value));
  act.addEventListener("click", () => onPick(item));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    asked = input.value;
    explain();
  });
  answer.append(hint("Name any item to see what keeps it out of this list."));
  section.append(html("h2", {}, "Why not…?"), form, answer, act);
  return explain;
}

async function bestMatch(text) {
  const found = await call("dashboard/search", { text });
  const exact = found.find((one) => one.item_id === text || one.title === text);
  return exact ?? found[0] ?? { item_id: text };
}

function inWords(item, { cause, explanation }) {
  const tone = cause === "shown" ? "good" : "warn";
  return [
    html("p", {}, html("strong", {}, isolated(nameOf(item))), " ", badge(cause, tone)),
    hint(`${explanation[0].toUpperCase()}${explanation.slice(1)}.`),
  ];
}
