// A view that draws the answer to one call, and asks again while it is in sight.

import { call, pause } from "./api.js";
import { empty, html, latestOnly, say } from "./dom.js";

const EVERY_MS = 5000;

export function polled(element, path, draw) {
  const trouble = html("p", { class: "notice", role: "alert" });
  const body = html("div", { class: "view" }, empty("Loading…"));
  let drawn = null;
  element.append(trouble, body);

  const watch = latestOnly(async (isLatest, isInSight) => {
    while (isInSight && isLatest()) {
      try {
        const answer = await call(path), text = JSON.stringify(answer);
        // Drawing again would take the keyboard's focus away, and reset a table's scrolling.
        if (text !== drawn && !body.querySelector(":focus-visible")) {
          body.replaceChildren(...draw(answer));
          drawn = text;
        }
        say(trouble, "");
      } catch (error) {
        say(trouble, `No answer: ${error.message}. Retrying.`);
      }
      await pause(EVERY_MS);
    }
  });
  return { enter: () => watch(true), leave: () => watch(false) };
}
