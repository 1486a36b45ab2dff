// The search box, with suggestions from the collection's names, labels and words.

import * as api from "./api.js";
import { $, button, catchErrors, html, setChildren, showError } from "./dom.js";
import * as trees from "./query_tree.js";
import * as search from "./search.js";
import { emit, on, state } from "./state.js";

const MOST_SHOWN = { names: 12, labels: 8, words: 10 };
const input = $("#words");

/** Fetch the current collection's names, labels and suggested words into `state`. */
export async function loadVocabulary() {
  const { collection } = state;
  const vocabulary = await api.get("vocabulary", { collection: collection.name });
  if (collection !== state.collection) return;
  state.vocabulary = vocabulary;
  emit("vocabulary");
}

on("collection", () => {
  $("#asking").hidden = $("#step-words").hidden = !state.collection.words;
  if (document.activeElement === document.body) input.focus();
  state.vocabulary = { names: [], labels: [], words: [] };
  suggest();
  loadVocabulary().catch(showError);
});

on("tree", () => ($("#also").hidden = !state.tree));
on("text", () => (input.value = "")); // another query has replaced what it held
on("vocabulary", suggest);

$("#asking").onsubmit = catchErrors(async (event) => {
  event.preventDefault();
  const query = input.value;
  const read = api.post("parse", { query });
  if (event.submitter?.id === "also") {
    await search.add((await read).tree);
    input.value = "";
  } else search.searchFromTop((await read).tree);
});

function suggest() {
  const { names, labels, words } = state.vocabulary;
  // A click adds to the query, so each is made anew.
  const chip = (kind, text, node) =>
    button(
      text,
      catchErrors(() => search.add(node())),
      { class: kind, title: `Add this ${kind} to the query` },
    );
  const named = (name) => ({ ...trees.like({ name }), bare: true });
  setChildren(
    $("#suggestions"),
    names.slice(0, MOST_SHOWN.names).map(({ name }) => chip("name", `:${name}`, () => named(name))),
    labels.slice(0, MOST_SHOWN.labels).map((x) => chip("label", x, () => trees.label(x))),
    words.slice(0, MOST_SHOWN.words).map((x) => chip("word", x, () => trees.like({ phrase: x }))),
  );
  const quoted = (text) => `'${text.replaceAll("'", "''")}'`;
  const typed = [
    ...names.map(({ name }) => `:${name}`),
    ...words,
    ...labels.map((x) => `label(${quoted(x)})`),
  ];
  setChildren(
    $("#completions"),
    typed.map((value) => html("option", { value })),
  );
}
