// The top box, which takes any text. The server reads it as a query, which the cards then show.

import * as api from "./api.js";
import { $, catchErrors, html, setChildren } from "./dom.js";
import * as trees from "./query_tree.js";
import * as search from "./search.js";
import { on, state } from "./state.js";

const input = $("#words");
let offered = new Map(); // the terms for the completions that are not ordinary words

on("collection", () => {
  const { words } = state.collection;
  input.placeholder = words ? "Type what you want to find" : "Type a label, a file name or a date";
  $("#step-words").hidden = !words;
  if (words && document.activeElement === document.body) input.focus({ preventScroll: true });
});

on("tree", () => ($("#also").hidden = !state.tree));
on("words", () => (input.value = state.words));

on("vocabulary", () => {
  const { names, labels, words } = state.vocabulary;
  offered = new Map([
    ...names.map(({ name }) => [`:${name}`, trees.named(name)]),
    ...labels.map((x) => [`label: ${x}`, trees.label(x)]),
  ]);
  setChildren(
    $("#completions"),
    [...offered.keys(), ...words].map((value) => html("option", { value })),
  );
});

$("#asking").onsubmit = catchErrors(async (event) => {
  event.preventDefault();
  const words = input.value.trim();
  if (!words) return;
  const term = structuredClone(offered.get(words));
  if (event.submitter?.id === "also") {
    const asked = { query: words, collection: state.collection.name };
    await search.add(term ?? (await api.post("interpret", asked)).tree);
    input.value = "";
  } else search.searchWords(words, term);
  if (matchMedia("(pointer: coarse)").matches) input.blur(); // its keyboard hides the results
});
