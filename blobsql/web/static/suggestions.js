// The terms to click under the top box: saved names, labels, and words for what the photos show.

import * as api from "./api.js";
import { $, button, catchErrors, html, setChildren } from "./dom.js";
import { openNames } from "./names_dialog.js";
import * as trees from "./query_tree.js";
import * as search from "./search.js";
import { on, state } from "./state.js";
import { originOf } from "./teaching.js";
import { hasTags } from "./vocabulary.js";

const MOST_SHOWN = { names: 12, labels: 8, words: 16 };
const PAUSE_MS = 200; // before asking for facets, so that a moving slider doesn't
let facets = null; // the `answer` that they were counted for, and their `rows`
let timer;

const showsResults = () => state.view === "results" && !state.error && state.answer?.results.length;

on("vocabulary view answer", () => {
  render();
  clearTimeout(timer);
  if (hasTags() && showsResults() && facets?.answer !== state.answer)
    timer = setTimeout(loadFacets, PAUSE_MS, state.answer);
});

async function loadFacets(answer) {
  const among = answer.results.map((x) => x.image_id);
  const asked = { collection: answer.asked.collection, among, k: MOST_SHOWN.words };
  const rows = await api.post("facets", asked).catch(() => []); // the results stand without them
  if (answer !== state.answer) return;
  facets = { answer, rows };
  render();
}

function render() {
  const { names, labels } = state.vocabulary;
  const isTyped = (label) => state.words.toLowerCase().includes(label.toLowerCase());
  const typedFirst = labels.toSorted((a, b) => isTyped(b) - isTyped(a));
  setChildren(
    $("#suggestions"),
    names.length > 0 &&
      group(
        "Names",
        names.slice(0, MOST_SHOWN.names).map((x) => chip(`:${x.name}`, trees.named(x.name))),
        button(names.length > MOST_SHOWN.names ? `All ${names.length}` : "Edit", openNames, {
          class: "link",
          title: "List, rename or delete the names",
          "data-key": "names",
        }),
      ),
    labels.length > 0 &&
      group(
        "Labels",
        typedFirst.slice(0, MOST_SHOWN.labels).map((x) => chip(x, trees.label(x))),
      ),
    hasTags() && words(),
  );
}

/** Return the results' facets that the query lacks, or else the collection's commonest words. */
function words() {
  const wordChip = (phrase, count) =>
    chip([phrase, count && html("small", {}, count)], trees.like({ phrase }));
  if (!showsResults())
    return group(
      "Words",
      state.vocabulary.words.slice(0, MOST_SHOWN.words).map((x) => wordChip(x)),
    );
  const used = trees.leaves(state.answer.tree).map((x) => originOf(x)?.phrase);
  const rows = facets?.answer === state.answer ? facets.rows : [];
  return group(
    "In these results",
    rows.filter((x) => !used.includes(x.word)).map((x) => wordChip(x.word, x.images)),
  );
}

const group = (title, chips, after) =>
  html(
    "div",
    { role: "group", "aria-label": title },
    html("span", {}, title),
    html("div", {}, chips),
    after,
  );

function chip(text, term) {
  const kind = term.label ? "label" : term.example.name ? "name" : "word";
  return button(
    text,
    catchErrors(() => search.add(structuredClone(term))),
    { class: `pill ${kind}`, title: `Add this ${kind} to the query`, "data-key": kind },
  );
}
