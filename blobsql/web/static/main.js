// Start the page, and keep its frame in step with the address.

import * as address from "./address.js";
import * as api from "./api.js";
import { noImages } from "./browse.js";
import { $, complain, failed, html, refill } from "./dom.js";
import "./dropping.js";
import "./editor.js";
import "./judge.js";
import "./results.js";
import * as search from "./search.js";
import "./sketch.js";
import { announce, on, state } from "./state.js";
import "./terms.js";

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
  for (const section of main.querySelectorAll("section"))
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
$("#skip").onclick = () => main.focus();
$("#collection").onchange = ({ target }) => {
  const next = collections.find((x) => x.name === target.value);
  const kept = next.recipe === state.collection.recipe && state.text; // else its blobs can't be compared
  location.hash = new URLSearchParams({
    collection: next.name,
    ...(kept && { view: state.view, q: kept }),
  });
};

function followAddress() {
  const { collection: name, view, q = "" } = address.read();
  const named = (wanted) => collections.find((x) => x.name === wanted);
  const collection = named(name) ?? named("default") ?? collections[0];
  if (name && !named(name)) complain({ message: `there is no collection "${name}"` });
  if (collection !== state.collection) {
    Object.assign(state, { collection, tree: null, answer: null, error: null });
    $("#collection").value = collection.name;
    $("#home").hash = new URLSearchParams({ collection: collection.name });
    announce("collection");
    announce("tree");
  }
  $("#inspector").close();
  search.show(Object.hasOwn(SECTIONS, view) ? view : q ? "results" : "browse");
  search.write(q);
}

async function start() {
  try {
    [state.language, collections] = await Promise.all([
      api.get("language"),
      api.get("collections"),
    ]);
  } catch (error) {
    return refill($("#notice"), failed(error, start));
  }
  if (!collections.length) return refill($("#notice"), noImages());
  $("#notice").remove();
  refill(
    $("#collection"),
    collections.map(({ name }) => html("option", { value: name }, name)),
  );
  document.body.classList.add("ready");
  addEventListener("popstate", followAddress);
  followAddress();
}

start();
