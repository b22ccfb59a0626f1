// Signing in, switching between views, and keeping the figures fresh.

import { call, dropKey, hasKey, keepKey, pause } from "./api.js";
import { mountCharts } from "./charts.js";
import { byId, html, say } from "./dom.js";
import { drawExperiments } from "./experiments.js";
import { plural } from "./format.js";
import { drawModels } from "./models.js";
import { playground } from "./playground.js";
import { polled } from "./polled.js";
import { users } from "./users.js";

const PULSE_MS = 2000;

function showConnection(state, cause = "") {
  say(byId("connection"), state);
  byId("connection").dataset.state = state;
  say(byId("trouble"), cause);
}

function showFailure(error) {
  showConnection(error.status ? "Not ready" : "Offline", `No figures: ${error.message}. Retrying.`);
}

function signOut() {
  dropKey();
  location.reload();
}

/** Resolves once a key that can read has been given. */
function signIn() {
  const form = byId("sign-in");
  dropKey();
  showConnection("Locked");
  form.hidden = false;
  byId("key").focus();
  return new Promise((resolve) => {
    form.onsubmit = async (event) => {
      event.preventDefault();
      const key = byId("key").value.trim();
      try {
        if (!/^[!-~]+$/.test(key)) throw new Error("it has characters that no key has");
        await call("dashboard/setup", undefined, key);
      } catch (error) {
        const cause = error.status === 401 ? "this server does not know it" : error.message;
        return say(byId("key-refusal"), `The key did not work: ${cause}.`);
      }
      keepKey(key);
      form.remove();
      resolve();
    };
  });
}

async function connect() {
  for (;;) {
    try {
      return await call("dashboard/setup");
    } catch (error) {
      if (error.status === 401) {
        await (hasKey() ? dropKey() : signIn());
      } else {
        showFailure(error);
        await pause(PULSE_MS);
      }
    }
  }
}

function route(views) {
  let current = null;
  function change() {
    const wanted = location.hash.slice(2);
    const name = Object.hasOwn(views, wanted) ? wanted : "live";
    for (const id of Object.keys(views)) byId(id).hidden = id !== name;
    for (const link of document.querySelectorAll("nav a")) {
      link.ariaCurrent = link.hash === `#/${name}` ? "page" : null;
    }
    current?.leave?.();
    current = document.hidden ? null : views[name];
    current?.enter?.();
  }
  addEventListener("hashchange", change);
  document.addEventListener("visibilitychange", change);
  change();
}

async function keepPulse(listeners) {
  for (;;) {
    const pulse = await call("dashboard/pulse").catch((error) =>
      error.status === 401 ? signOut() : showFailure(error),
    );
    if (pulse) {
      const { totals: { events }, levels } = pulse;
      const sizes = [plural(events, "event"), plural(levels.users, "user"), plural(levels.items, "item")];
      say(byId("totals"), sizes.join(" · "));
      showConnection("Live");
      for (const listener of listeners) listener(pulse);
    }
    await pause(PULSE_MS);
  }
}

const setup = await connect();
for (const id of ["placement", "user-placement"]) {
  byId(id).append(...setup.placements.map((name) => html("option", { value: name }, name)));
}
document.querySelector("nav").hidden = false;
byId("sign-out").hidden = !hasKey();
byId("sign-out").addEventListener("click", signOut);
const live = playground(setup);
route({
  live,
  users: users(setup),
  models: polled(byId("models"), "dashboard/models", drawModels),
  experiments: polled(byId("experiments"), "v1/experiments", drawExperiments),
});
keepPulse([live.notice, mountCharts(byId("charts"))]);
