// The address holds the collection, the view and the query.

import { state } from "./state.js";

const SETTLE_MS = 200;
let lastGesture, pending, timer;

export function read() {
  lastGesture = pending = null;
  const fields = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  entitle(fields.q);
  return fields;
}

/**
 * Add a history entry, or amend the last one if the same drag or burst of typing made it.
 * A gesture's entry waits for a pause: changing the address is slow, and browsers ration it.
 */
export function record(gesture = null) {
  if (gesture !== pending?.gesture) commit();
  const { collection, view, text } = state;
  pending = { gesture, fields: { collection: collection.name, view, ...(text && { q: text }) } };
  clearTimeout(timer);
  if (gesture) timer = setTimeout(commit, SETTLE_MS);
  else commit();
}

function commit() {
  if (!pending) return;
  const { gesture, fields } = pending;
  const address = `#${new URLSearchParams(fields)}`;
  pending = null;
  if (address === location.hash) return;
  if (gesture && gesture === lastGesture) history.replaceState(null, "", address);
  else history.pushState(null, "", address);
  lastGesture = gesture;
  entitle(fields.q);
}

const entitle = (text) => (document.title = text ? `${text} · blobsql` : "blobsql");
