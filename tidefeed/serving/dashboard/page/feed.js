// The server-sent feed of one user. EventSource sends no headers, so the URL holds a token.

import { call } from "./api.js";

const RETRY_MS = 3000;

/** Returns the function that closes the feed. */
export function follow(request, onSlate, onTrouble) {
  let source, timer, isClosed = false;

  function openLater(cause, ms = RETRY_MS) {
    source?.close();
    if (isClosed) return;
    if (cause) onTrouble(cause);
    timer = setTimeout(open, ms);
  }

  async function open() {
    try {
      const { token } = await call("v1/tokens", { user_id: request.user_id });
      if (isClosed) return;
      source = new EventSource(`v1/feed?${new URLSearchParams({ ...request, token })}`);
    } catch (error) {
      return openLater(error.message);
    }
    source.onmessage = (message) => onSlate(JSON.parse(message.data));
    source.onerror = () => openLater("the connection was lost or refused");
    source.addEventListener("expired", () => openLater(null, 0));
    source.addEventListener("failed", (message) => openLater(JSON.parse(message.data).error));
  }

  open();
  return () => {
    isClosed = true;
    clearTimeout(timer);
    source?.close();
  };
}
