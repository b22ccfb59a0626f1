// One user's session, and the list that they would get.

import { call, described } from "./api.js";
import { LIST_LENGTH, nameOf, showCards } from "./cards.js";
import { badge, byId, hint, html, isolated, latestOnly, say } from "./dom.js";
import { moment } from "./format.js";
import { mountWhyNot } from "./why-not.js";

function visitList(title, visits) {
  const rows = visits.map((visit) =>
    html(
      "li",
      {},
      html("span", {}, isolated(nameOf(visit)), html("small", {}, moment(visit.time))),
      badge(visit.action),
    ),
  );
  return rows.length ? [html("h2", {}, title), html("ol", { class: "rows" }, rows)] : [];
}

function history(visits) {
  if (!visits?.length) {
    const why = visits ? "No action of this user is known." : "Sessions need an admin key.";
    return [html("h2", {}, "Latest session"), hint(why)];
  }
  return [
    ...visitList("Latest session", visits.filter((visit) => visit.in_latest_session)),
    ...visitList("Earlier", visits.filter((visit) => !visit.in_latest_session)),
  ];
}

export function users({ scopes }) {
  let request = null;
  const askAgain = mountWhyNot(byId("user-why-not"), () => request);

  const look = latestOnly(async (isLatest) => {
    const user_id = byId("user").value, placement = byId("user-placement").value;
    const asked = { user_id, placement, k: LIST_LENGTH, record: false };
    try {
      const [items, visits] = await Promise.all([
        call("v1/recommend", asked).then(described),
        scopes.includes("admin") ? call("dashboard/session", { user_id }) : null,
      ]);
      if (!isLatest()) return;
      request = asked;
      byId("user-empty").hidden = true;
      byId("user-found").hidden = false;
      showCards(byId("user-list"), items, { cause: visits?.[0] && nameOf(visits[0]) });
      byId("session").replaceChildren(...history(visits));
      const outcome = items.length ? "would get this" : "would get no items";
      say(byId("user-summary"), `${user_id} ${outcome} in the placement ${placement}.`);
      say(byId("user-trouble"), "");
      askAgain();
    } catch (error) {
      if (isLatest()) say(byId("user-trouble"), `No answer: ${error.message}.`);
    }
  });

  byId("user-form").addEventListener("submit", (event) => {
    event.preventDefault();
    look();
  });
  return {};
}
