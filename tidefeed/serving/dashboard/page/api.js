// Calls to the server. Paths are relative, so the page also works under a proxy's prefix.

const KEY = "tidefeed-key";
const PATIENCE_MS = 120_000;

export const hasKey = () => sessionStorage.getItem(KEY) !== null;
export const keepKey = (key) => sessionStorage.setItem(KEY, key);
export const dropKey = () => sessionStorage.removeItem(KEY);
export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** GET, or POST if there is a body. A refusal is thrown with its `status`. */
export async function call(path, body, secret = sessionStorage.getItem(KEY)) {
  const response = await fetch(path, {
    method: body ? "POST" : "GET",
    headers: secret ? { Authorization: `Bearer ${secret}` } : {},
    body: body && JSON.stringify(body),
    cache: "no-store",
    signal: AbortSignal.timeout(PATIENCE_MS),
  }).catch(() => {
    throw new Error("the server does not answer");
  });
  if (response.ok) return response.json();
  const { error } = await response.json().catch(() => ({}));
  const { status } = response;
  throw Object.assign(new Error(error ?? `the server answered ${status}`), { status });
}

/** A slate's items, each with its title and category. */
export async function described(slate) {
  const cards = await call("dashboard/cards", { item_ids: slate.items.map((one) => one.item_id) });
  return slate.items.map((item, index) => ({ ...item, ...cards[index] }));
}
