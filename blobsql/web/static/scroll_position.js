// Remembering how far each listing was scrolled, so that Back and a reload return to that place.

import { $ } from "./dom.js";
import { state } from "./state.js";

const STORAGE_KEY = "blobsql.scroll";
const MOST_KEPT = 100;
const main = $("main");
const positions = new Map(JSON.parse(sessionStorage.getItem(STORAGE_KEY)));
let wanted = null; // a position that Browse has not yet loaded enough images to reach

/** Identify the listing that is on the screen. */
function listing() {
  const { collection, view, only, answer } = state;
  const content = view === "browse" ? only : [answer?.text, answer?.only];
  return JSON.stringify([collection?.name, view, content]);
}

/** Scroll to where the listing on the screen was left. */
export function restore() {
  wanted = positions.get(listing()) ?? 0;
  resume();
}

/** Go on towards the restored position, after more images have loaded. */
export function resume() {
  if (wanted === null) return;
  main.scrollTop = wanted;
  if (state.view !== "browse" || main.scrollTop > wanted - 1) wanted = null;
}

export function toTop() {
  if (state.view === "results") main.scrollTop = 0;
  remember();
}

export function remember() {
  if (wanted !== null) return;
  positions.delete(listing()); // so that the newest come last
  positions.set(listing(), main.scrollTop);
}

main.addEventListener("scroll", remember);
for (const name of ["wheel", "pointerdown", "keydown"])
  addEventListener(name, () => (wanted = null), { passive: true });
addEventListener("pagehide", () =>
  sessionStorage.setItem(STORAGE_KEY, JSON.stringify([...positions].slice(-MOST_KEPT))),
);
