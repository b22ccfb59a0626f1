// A list of items as cards, which slide to their new places when it changes.

import { badge, html, isolated } from "./dom.js";

export const LIST_LENGTH = 12;
export const nameOf = (item) => item.title ?? item.item_id;

const MOTION = { duration: 450, easing: "cubic-bezier(.2, .8, .2, 1)" };
const GOLDEN_ANGLE = 137.5;
const hues = new Map();

/** Each category is given a hue far from those before it. */
export function tinted(element, category) {
  if (category != null) {
    if (!hues.has(category)) hues.set(category, (210 + hues.size * GOLDEN_ANGLE) % 360);
    element.style.setProperty("--hue", hues.get(category));
    element.style.setProperty("--chroma", 1);
  }
  return element;
}

function movement(was, place) {
  if (was === undefined) return badge("new", "accent");
  return was !== place && badge(`${was > place ? "up" : "down"} ${Math.abs(was - place)}`);
}

function card(item, place, moved, { cause, onPick }) {
  const reasons = item.reasons.map((reason) =>
    html("span", cause && reason.endsWith(` ${cause}`) ? { class: "caused" } : {}, reason),
  );
  const facts = [item.title != null && item.item_id, item.price].filter((one) => one || one === 0);
  const body = html(
    onPick ? "button" : "div",
    { class: "card", ...(onPick && { type: "button" }) },
    html(
      "span",
      { class: "top" },
      html("span", { class: "place" }, place + 1),
      html("bdi", { class: "category" }, item.category),
      moved,
    ),
    html("bdi", { class: "title", title: nameOf(item) }, nameOf(item)),
    html("span", { class: "facts" }, isolated(facts.join(" · "))),
    html("span", { class: "reasons" }, reasons),
  );
  if (onPick) body.addEventListener("click", () => onPick(item));
  return html("li", { "data-item": item.item_id }, tinted(body, item.category));
}

/**
 * Returns how many items are new to the list. With `compare`, cards say how they have moved.
 * Reasons that name `cause` stand out.
 */
export function showCards(list, items, options = {}) {
  const old = [...list.children];
  const places = new Map(old.map((entry, place) => [entry.dataset.item, place]));
  const boxes = old.map((entry) => entry.getBoundingClientRect());
  const focused = old.findIndex((entry) => entry.contains(document.activeElement));
  const entries = items.map((item, place) =>
    card(item, place, options.compare && movement(places.get(item.item_id), place), options),
  );
  list.replaceChildren(...entries);
  if (focused >= 0) entries[Math.min(focused, entries.length - 1)]?.firstChild.focus();
  if (options.compare && !matchMedia("(prefers-reduced-motion: reduce)").matches) {
    for (const entry of entries) slide(entry, boxes[places.get(entry.dataset.item)]);
  }
  return items.filter((item) => !places.has(item.item_id)).length;
}

function slide(entry, from) {
  const to = entry.getBoundingClientRect();
  const start = from
    ? { transform: `translate(${from.x - to.x}px, ${from.y - to.y}px)` }
    : { transform: "scale(.85)", opacity: 0 };
  entry.animate([start, { transform: "none", opacity: 1 }], MOTION);
}
