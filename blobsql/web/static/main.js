// The entry point: start-up, the tabs, the choice of collection, and restoring a URL's state.

import * as api from "./api.js";
import { noImages } from "./browse.js";
import * as collections from "./collections.js";
import { $, catchErrors, errorNotice, setChildren, showError, toast } from "./dom.js";
import * as inspector from "./inspector.js";
import { setFilter } from "./name_filter.js";
import { sourceOf } from "./picture_cache.js";
import { leaves } from "./query_tree.js";
import * as scroll from "./scroll_position.js";
import * as search from "./search.js";
import { emit, on, PAGE_SIZE, state } from "./state.js";
import { portQuery } from "./switch_collection.js";
import * as teaching from "./teaching.js";
import * as uploads from "./uploads.js";
import * as urlState from "./url_state.js";
import "./file_drop.js";
import "./judging.js";
import "./label_audit.js";
import "./query_controls.js";
import "./query_editor.js";
import "./result_export.js";
import "./results.js";
import "./search_box.js";
import "./sketch_pad.js";
import "./suggestions.js";

const SECTIONS = {
  browse: ["browse"],
  results: ["results"],
  sketch: ["sketch", "results"],
  judge: ["judge"],
  labels: ["labels"],
};
const tabs = document.querySelectorAll("[data-view]");
const main = $("main");

on("view", () => {
  if (main.dataset.showing === state.view) return;
  main.dataset.showing = state.view;
  for (const section of main.querySelectorAll(":scope > section"))
    section.hidden = !SECTIONS[state.view].includes(section.id);
  for (const tab of tabs) tab.ariaCurrent = tab.dataset.view === state.view ? "page" : null;
  scroll.restore();
});
on("busy", () => (main.ariaBusy = String(state.busy)));

// The second click of a double click would repeat or undo the first, or hit whatever that opened.
addEventListener(
  "click",
  (event) => {
    if (event.detail <= 1 || event.target.matches("input, textarea")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);

for (const tab of tabs) {
  tab.onclick = () => {
    search.showView(tab.dataset.view);
    urlState.push();
  };
}
$("#skip").onclick = () => $("main > section:not([hidden])").focus();
$("#collection").onchange = catchErrors(async ({ target }) => {
  const collection = collections.named(target.value);
  target.value = state.collection.name; // until the URL has changed
  const { text, lost } = await portQuery(collection);
  const view = text || state.view === "sketch" ? state.view : "browse";
  const words = lost.length ? "" : state.words;
  location.hash = urlState.toHash({ collection, words, text, view, k: PAGE_SIZE, only: "" });
  if (lost.length) toast(`Left out ${lost.join("; ")}. Back returns to the whole query.`, "note");
});

/** Return the collection that a URL names, or else that of its query's first example. */
async function collectionOf({ collection, q }) {
  const name = collection ?? (q && (await collectionOfQuery(q).catch(() => null)));
  const isMissing = () => name && !collections.named(name);
  if (isMissing()) await collections.refresh();
  if (isMissing()) toast(`There is no collection "${name}"`, "note");
  return collections.named(name) ?? collections.usual();
}

async function collectionOfQuery(query) {
  const { tree } = await api.post("parse", { query });
  const sources = await Promise.all(leaves(tree).map((x) => sourceOf(x.example ?? {})));
  return sources.find((x) => x.picture)?.picture.collection;
}

async function restoreFromUrl() {
  const [hash, fields] = [location.hash, urlState.read()];
  const { view, words = "", q = "", marks, k, only = "", photo } = fields;
  const collection = await collectionOf(fields);
  if (hash !== location.hash) return;
  const moved = collection.name !== state.collection?.name;
  const searched = { collection, view: null, words: "", photo: null };
  const before = urlState.toHash(searched);
  Object.assign(state, {
    feedback: teaching.parse(marks),
    k: Math.min(Math.max(Math.floor(k) || 0, PAGE_SIZE), search.MOST_RESULTS),
  });
  if (moved) {
    Object.assign(state, { collection, tree: null, answer: null, error: null });
    $("#home").hash = new URLSearchParams({ collection: collection.name });
    emit("collection");
    emit("tree");
  }
  const relisted = moved || only !== state.only;
  if (relisted) setFilter(only);
  search.setWords(words);
  search.showView(Object.hasOwn(SECTIONS, view) ? view : q ? "results" : "browse");
  if (relisted) scroll.restore();
  const after = urlState.toHash({ ...searched, text: q });
  if (moved || after !== before || state.busy || state.error) search.setText(q);
  await inspector.openByName(photo);
}

async function start() {
  try {
    const loading = [api.get("language"), collections.refresh(), uploads.open()];
    [state.language] = await Promise.all(loading);
  } catch (error) {
    return setChildren($("#notice"), errorNotice(error, start));
  }
  setChildren($("#notice"), noImages());
  open();
}

/** Show the page, once there is a collection. */
function open() {
  if (!state.language || !collections.usual() || !$("#notice")) return;
  $("#notice").remove();
  document.body.classList.add("ready");
  addEventListener("popstate", catchErrors(restoreFromUrl));
  restoreFromUrl().catch(showError);
}

on("counts", open);
start();
