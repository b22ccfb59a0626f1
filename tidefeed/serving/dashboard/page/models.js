// The versions of the trained models.

import { badge, code, empty, hint, panel, table } from "./dom.js";
import { count, figure, moment } from "./format.js";

const TITLE = "Model versions";
const HEADER = ["Model", "Version", "State", "Trained", "Events", "NDCG@10", "Trust"];

export function drawModels(versions) {
  const online = hint("The online models learn from every event, and have no versions.");
  if (!versions.length) {
    const advice = ["No model has been trained yet, so lists come from the online models alone. ",
      "Run ", code("tidefeed train"), ", or let the server do it once it has enough events."];
    return [panel(TITLE, online, empty(...advice))];
  }
  const rows = versions.map((one) => [
    one.model,
    code(one.version),
    one.in_use ? badge("in use", "good") : badge("kept"),
    moment(Date.parse(one.trained) / 1000),
    count(one.events),
    figure(one["ndcg@10"]),
    figure(one.trust),
  ]);
  const legend = hint(
    "NDCG@10 is of the model alone, on the events held out when it was trained. Trust is the ",
    "weight that the ranker now gives it. ", code("tidefeed models --use"), " goes back to a kept version.",
  );
  return [panel(TITLE, online, table(TITLE, HEADER, rows, 4), legend)];
}
