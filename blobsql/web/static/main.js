// The entry point: start-up, the tabs, the choice of collection, and restoring a URL's state.

import * as api from "./api.js";
import { noImages } from "./browse.js";
import { $, catchErrors, errorNotice, html, setChildren, showError, toast } from "./dom.js";
import { portQuery } from "./switch_collection.js";
import * as urlState from "./url_state.js";
import "./file_drop.js";
import "./query_editor.js";
import * as inspector from "./inspector.js";
import { applyFilter } from "./name_filter.js";
import "./judging.js";
import { sourceOf } from "./picture_cache.js";
import * as teaching from "./teaching.js";
import "./results.js";
import * as search from "./search.js";
import "./sketch_pad.js";
import { emit, on, PAGE_SIZE, state } from "./state.js";
import "./query_controls.js";
import { leaves } from "./query_tree.js";
import * as uploads from "./uploads.js";

const SECTIONS = {
  browse: ["browse"],
  results: ["results"],
  sketch: ["sketch", "results"],
  judge: ["judge"],
};
const tabs = document.querySelectorAll("[data-view]");
const main = $("main");
let collections = [];
let browseScrollTop = 0; // how far Browse was scrolled

on("view", () => {
  if (main.dataset.showing === state.view) return;
  if (main.dataset.showing === "browse") browseScrollTop = main.scrollTop;
  main.dataset.showing = state.view;
  for (const section of main.querySelectorAll(":scope > section"))
    section.hidden = !SECTIONS[state.view].includes(section.id);
  for (const tab of tabs) tab.ariaCurrent = tab.dataset.view === state.view ? "page" : null;
  main.scrollTop = state.view === "browse" ? browseScrollTop : 0;
});
on("busy", () => (main.ariaBusy = String(state.busy)));

for (const tab of tabs) {
  tab.onclick = () => {
    search.showView(tab.dataset.view);
    urlState.push();
  };
}
$("#skip").onclick = () => $("main > section:not([hidden])").focus();
$("#collection").onchange = catchErrors(async ({ target }) => {
  const collection = named(target.value);
  target.value = state.collection.name; // until the URL has changed
  const { text, lost } = await portQuery(collection);
  const view = text || state.view === "sketch" ? state.view : "browse";
  location.hash = urlState.toHash({ collection, text, view, k: PAGE_SIZE, only: "" });
  if (lost.length) toast(`Left out ${lost.join("; ")}. Back returns to the whole query.`, "note");
});

const named = (wanted) => collections.find((x) => x.name === wanted);

async function listCollections() {
  collections = await api.get("collections");
  setChildren(
    $("#collection"),
    collections.map(({ name }) => html("option", { value: name }, name)),
  );
}

/** Return the collection that a URL names, or else that of its query's first example. */
async function collectionOf({ collection, q }) {
  const name = collection ?? (q && (await collectionOfQuery(q).catch(() => null)));
  if (name && !named(name)) await listCollections();
  if (name && !named(name)) showError({ message: `there is no collection "${name}"` });
  return named(name) ?? named("default") ?? collections[0];
}

async function collectionOfQuery(query) {
  const { tree } = await api.post("parse", { query });
  const sources = await Promise.all(leaves(tree).map((x) => sourceOf(x.example ?? {})));
  return sources.find((x) => x.picture)?.picture.collection;
}

async function restoreFromUrl() {
  const [hash, fields] = [location.hash, urlState.read()];
  const { view, q = "", marks, k, only = "", photo } = fields;
  const collection = await collectionOf(fields);
  if (hash !== location.hash) return;
  const moved = collection.name !== state.collection?.name;
  const before = urlState.toHash({ collection, view: null, photo: null });
  Object.assign(state, {
    feedback: teaching.parse(marks),
    k: Math.min(Math.max(Math.floor(k) || 0, PAGE_SIZE), search.MOST_RESULTS),
  });
  $("#collection").value = collection.name;
  if (moved) {
    Object.assign(state, { collection, tree: null, answer: null, error: null });
    $("#home").hash = new URLSearchParams({ collection: collection.name });
    emit("collection");
    emit("tree");
  }
  search.showView(Object.hasOwn(SECTIONS, view) ? view : q ? "results" : "browse");
  const after = urlState.toHash({ collection, view: null, photo: null, text: q, only });
  if (moved || only !== state.only) await applyFilter(only);
  if (hash !== location.hash) return;
  if (moved || after !== before || state.busy) search.setText(q);
  await inspector.openByName(photo);
}

async function start() {
  try {
    [state.language] = await Promise.all([api.get("language"), listCollections(), uploads.open()]);
  } catch (error) {
    return setChildren($("#notice"), errorNotice(error, start));
  }
  if (!collections.length) return setChildren($("#notice"), noImages());
  $("#notice").remove();
  document.body.classList.add("ready");
  addEventListener("popstate", catchErrors(restoreFromUrl));
  restoreFromUrl().catch(showError);
}

start();
