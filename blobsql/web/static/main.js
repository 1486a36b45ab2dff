// Start the page, and keep its frame in step with the address.

import * as address from "./address.js";
import * as api from "./api.js";
import { noImages } from "./browse.js";
import { carried } from "./carrying.js";
import { $, complain, failed, html, refill, toast, trying } from "./dom.js";
import "./dropping.js";
import "./editor.js";
import { limit } from "./finding.js";
import * as inspector from "./inspector.js";
import "./judge.js";
import * as lessons from "./lessons.js";
import { sourceOf } from "./pictures.js";
import "./results.js";
import * as search from "./search.js";
import "./sketch.js";
import { announce, on, PAGE, state } from "./state.js";
import "./terms.js";
import { leaves } from "./tree.js";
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
let browsed = 0; // how far Browse was scrolled

on("view", () => {
  if (main.dataset.showing === state.view) return;
  if (main.dataset.showing === "browse") browsed = main.scrollTop;
  main.dataset.showing = state.view;
  for (const section of main.querySelectorAll(":scope > section"))
    section.hidden = !SECTIONS[state.view].includes(section.id);
  for (const tab of tabs) tab.ariaCurrent = tab.dataset.view === state.view ? "page" : null;
  main.scrollTop = state.view === "browse" ? browsed : 0;
});
on("busy", () => (main.ariaBusy = String(state.busy)));

for (const tab of tabs) {
  tab.onclick = () => {
    search.show(tab.dataset.view);
    address.record();
  };
}
$("#skip").onclick = () => $("main > section:not([hidden])").focus();
$("#collection").onchange = trying(async ({ target }) => {
  const collection = named(target.value);
  target.value = state.collection.name; // until the address has changed
  const { text, lost } = await carried(collection);
  const view = text || state.view === "sketch" ? state.view : "browse";
  location.hash = address.of({ collection, text, view, k: PAGE, only: "" });
  if (lost.length) toast(`Left out ${lost.join("; ")}. Back returns to the whole query.`, "note");
});

const named = (wanted) => collections.find((x) => x.name === wanted);

async function listCollections() {
  collections = await api.get("collections");
  refill(
    $("#collection"),
    collections.map(({ name }) => html("option", { value: name }, name)),
  );
}

/** Return the collection that an address names, or else that of its query's first example. */
async function collectionOf({ collection, q }) {
  const name = collection ?? (q && (await homeOf(q).catch(() => null)));
  if (name && !named(name)) await listCollections();
  if (name && !named(name)) complain({ message: `there is no collection "${name}"` });
  return named(name) ?? named("default") ?? collections[0];
}

async function homeOf(query) {
  const { tree } = await api.post("parse", { query });
  const sources = await Promise.all(leaves(tree).map((x) => sourceOf(x.example ?? {})));
  return sources.find((x) => x.picture)?.picture.collection;
}

async function followAddress() {
  const [hash, fields] = [location.hash, address.read()];
  const { view, q = "", marks, k, only = "", photo } = fields;
  const collection = await collectionOf(fields);
  if (hash !== location.hash) return;
  const moved = collection.name !== state.collection?.name;
  const before = address.of({ collection, view: null, photo: null });
  Object.assign(state, {
    lessons: lessons.parse(marks),
    k: Math.min(Math.max(Math.floor(k) || 0, PAGE), search.MOST_RESULTS),
  });
  $("#collection").value = collection.name;
  if (moved) {
    Object.assign(state, { collection, tree: null, answer: null, error: null });
    $("#home").hash = new URLSearchParams({ collection: collection.name });
    announce("collection");
    announce("tree");
  }
  search.show(Object.hasOwn(SECTIONS, view) ? view : q ? "results" : "browse");
  const after = address.of({ collection, view: null, photo: null, text: q, only });
  if (moved || only !== state.only) await limit(only);
  if (hash !== location.hash) return;
  if (moved || after !== before || state.busy) search.write(q);
  await inspector.follow(photo);
}

async function start() {
  try {
    [state.language] = await Promise.all([api.get("language"), listCollections(), uploads.open()]);
  } catch (error) {
    return refill($("#notice"), failed(error, start));
  }
  if (!collections.length) return refill($("#notice"), noImages());
  $("#notice").remove();
  document.body.classList.add("ready");
  addEventListener("popstate", trying(followAddress));
  followAddress().catch(complain);
}

start();
