// A made-up visitor whose clicks reshape a real feed.

import { call, described } from "./api.js";
import { LIST_LENGTH, nameOf, showCards, tinted } from "./cards.js";
import { badge, byId, code, html, latestOnly, say } from "./dom.js";
import { follow } from "./feed.js";
import { plural } from "./format.js";
import { mountWhyNot } from "./why-not.js";

const VISITOR = "tidefeed-visitor";
const TRAIL_LENGTH = 5;

function newVisitor() {
  const [random] = crypto.getRandomValues(new Uint32Array(1));
  return { id: `playground-${random.toString(16).padStart(8, "0")}`, trail: [] };
}

export function playground({ scopes }) {
  const list = byId("feed"), trouble = byId("playground-trouble");
  const canWrite = scopes.includes("write");
  let visitor = JSON.parse(sessionStorage.getItem(VISITOR)) ?? newVisitor();
  let close = null, slateId = null, catalogueSize = null;
  let lead = null; // what has just been done, until the list that follows from it has come

  // Unrecorded, so that these lists count in no click rate and no experiment.
  const request = () => ({
    user_id: visitor.id,
    placement: byId("placement").value,
    k: LIST_LENGTH,
    record: false,
  });
  const askAgain = mountWhyNot(byId("playground-why-not"), request, canWrite && pick);

  const show = latestOnly(async (isLatest, slate) => {
    const items = await described(slate).catch(() => slate.items);
    if (!isLatest()) return;
    say(trouble, "");
    if (slate.slate_id === slateId && !lead) return;
    const compare = Boolean(lead) && list.children.length > 0;
    const cause = visitor.trail[0]?.name;
    const arrivals = showCards(list, items, { compare, cause, onPick: canWrite && pick });
    const invitation = canWrite
      ? "Click an item and watch the feed follow. Each card says why it is there."
      : "This key cannot write, so the items cannot be clicked.";
    const change = `${lead}: ${plural(arrivals, "new item")} in ${items.length}.`;
    say(byId("change"), items.length ? (compare ? change : invitation) : "");
    [slateId, lead] = [slate.slate_id, null];
    showEmpty();
    askAgain();
  });

  function showEmpty() {
    const advice = ["The catalogue is empty. Post events to ", code("/v1/events"), " and the feed ",
      "appears here, or stop the server and load a log with ", code("tidefeed import"), "."];
    const reasons = "Nothing to show. The placement's rules leave no item, this visitor has seen " +
      "them all, or an experiment holds the visitor out.";
    byId("feed-empty").hidden = slateId === null || list.children.length > 0;
    byId("feed-empty").replaceChildren(...(catalogueSize ? [reasons] : advice));
  }

  async function pick(item) {
    const action = byId("action").value, name = nameOf(item), user_id = visitor.id;
    const before = visitor.trail;
    // The new list may come before the reply does.
    lead = `After a ${action} on ${name}`;
    keep([{ action, name, category: item.category }, ...before].slice(0, TRAIL_LENGTH));
    try {
      // With a token, the server itself holds the event to this visitor and to known items.
      const { token } = await call("v1/tokens", { user_id });
      const event = { user_id, item_id: item.item_id, event_type: action };
      const { rejected } = await call("v1/events", event, token);
      if (rejected.length) throw new Error(rejected[0].error);
    } catch (error) {
      lead = null;
      if (visitor.id === user_id) keep(before);
      say(trouble, `The ${action} was not sent: ${error.message}.`);
    }
  }

  function keep(trail) {
    visitor.trail = trail;
    sessionStorage.setItem(VISITOR, JSON.stringify(visitor));
    say(byId("visitor"), visitor.id);
    const rows = trail.map(({ action, name, category }) =>
      tinted(html("li", {}, html("bdi", { class: "dotted" }, name), badge(action)), category),
    );
    byId("trail").replaceChildren(...rows);
  }

  function open(why = null) {
    close?.();
    lead = why;
    close = follow(request(), show, (cause) => say(trouble, `The feed is down: ${cause}. Retrying.`));
  }

  keep(visitor.trail);
  byId("placement").addEventListener("change", ({ target }) => open(`In ${target.value}`));
  byId("new-visitor").addEventListener("click", () => {
    visitor = newVisitor();
    keep([]);
    open("As a new visitor");
  });

  return {
    enter: open,
    // Browsers allow six connections to a host, so only a feed that is in sight holds one.
    leave() {
      close?.();
      close = null;
    },
    /** Other users' events bring no new slate, so a short list is asked for again. */
    notice({ levels }) {
      const hasGrown = catalogueSize !== null && levels.items > catalogueSize;
      catalogueSize = levels.items;
      showEmpty();
      if (close && hasGrown && list.children.length < LIST_LENGTH) open();
    },
  };
}
