// The query as controls: a card for each example, and a choice of operator between neighbours.

import { $, button, html, setChildren, slider } from "./dom.js";
import { isWhole } from "./picture_cache.js";
import * as trees from "./query_tree.js";
import * as search from "./search.js";
import { on, state, termColor } from "./state.js";
import { cardControls, cardTitle, nameOf } from "./term_cards.js";

const COMPARISONS = {
  ">=": "At least",
  "=": "Exactly",
  "<=": "At most",
  ">": "More than",
  "<": "Fewer than",
};
const GROUP_TITLES = {
  relation: "Two things, arranged",
  same: "One blob that is",
  group: "Together",
};

on("tree vocabulary", () =>
  setChildren($("#terms"), state.tree && controls(state.tree, { key: "q" })),
);

/**
 * Return the controls for a node. `place.key` is its position in the tree, by which the focus
 * survives a rebuild. `place.ofBlob` is true inside a relation, `same` or `count`.
 */
function controls(node, place) {
  if (!node.operands) return card(node, place);
  const { key, parent } = place;
  const isGroup = node.kind === "group";
  const framed = !isGroup || node.negated || (parent && parent.kind !== "same");
  const ofBlob = place.ofBlob || !isGroup;
  return html(
    "div",
    { class: framed ? "group framed" : "group" },
    framed && groupHeader(node, place),
    node.operands.map((operand, at) => [
      at > 0 && operatorChoice(node, at - 1, place),
      controls(operand, { key: `${key}.${at}`, parent: node, ofBlob }),
    ]),
  );
}

function groupHeader(node, place) {
  const wraps = node.operands.length === 1;
  const unwrap = edit(() => trees.unwrap(node));
  return html(
    "div",
    { class: "group-head" },
    html(
      "header",
      {},
      node.kind === "count"
        ? comparison(node, place)
        : html("span", { class: "tip" }, GROUP_TITLES[node.kind]),
      node.kind !== "group" && countButton(node, place),
      negation(node, place),
      wraps &&
        removeButton(
          node.kind === "count" ? "Stop counting" : "Let them be different blobs",
          unwrap,
          place,
        ),
    ),
    importance(node, place),
  );
}

function card(node, place) {
  const name = nameOf(node);
  const style = { "--term": termColor(trees.leaves(state.tree).indexOf(node)) };
  const remove = () => search.searchFromTop(trees.without(state.tree, node));
  return html(
    "section",
    { class: "term", "aria-label": name, style },
    html(
      "header",
      {},
      cardTitle(node),
      countButton(node, place),
      (node.negated || !place.ofBlob || place.parent.kind === "group") && negation(node, place),
      removeButton(`Remove ${name}`, remove, place),
    ),
    cardControls(node, place.key, importance(node, place)),
  );
}

/** Return a listener that changes the tree's shape, and searches for it. */
const edit = (change) => (event) => {
  change(event.target);
  search.searchFromTop();
};

const isOfBlobs = (node) =>
  !trees.hasCount(node) && !trees.leaves(node).some((x) => x.example && isWhole(x.example));

function operatorChoice(node, at, { key, ofBlob }) {
  const pair = node.operands.slice(at, at + 2);
  const ofBlobs = pair.every(isOfBlobs);
  const operators = new Set([
    "AND",
    "OR",
    ...(ofBlobs && !ofBlob ? ["same"] : []),
    ...(ofBlobs && !pair.some((x) => x.negated) ? state.language.relations : []),
    node.operator,
  ]);
  const words = (x) => (x === "same" ? "on the same blob as" : x.replace("_", " "));
  return html(
    "select",
    {
      class: "joint",
      "aria-label": "Joined by",
      "data-key": `${key} joint${at}`,
      onchange: edit(({ value }) => trees.setOperator(node, at, value)),
    },
    [...operators].map((x) =>
      html("option", { value: x, selected: x === node.operator }, words(x)),
    ),
  );
}

const countButton = (node, { key, ofBlob }) =>
  !ofBlob &&
  isOfBlobs(node) &&
  button(
    "2+",
    edit(() => trees.count(node)),
    {
      class: "toggle",
      title: "Count these",
      "aria-label": "Count these",
      "data-key": `${key} count`,
    },
  );

const comparison = (node, { key }) =>
  html(
    "div",
    { class: "comparison" },
    html(
      "select",
      {
        "aria-label": "Comparison",
        "data-key": `${key} comparison`,
        onchange: edit(({ value }) => (node.comparison = value)),
      },
      Object.entries(COMPARISONS).map(([value, words]) =>
        html("option", { value, selected: value === node.comparison }, words),
      ),
    ),
    html("input", {
      type: "number",
      min: 0,
      required: true,
      value: node.number,
      "aria-label": "How many",
      "data-key": `${key} count`,
      oninput({ target }) {
        if (!target.validity.valid) return;
        node.number = target.valueAsNumber;
        search.valueChanged(`${key} number`);
      },
    }),
  );

const importance = (node, { key, parent }) =>
  parent?.kind === "group" &&
  slider({
    label: "Importance",
    key: `${key} weight`,
    value: node.weight,
    max: 1,
    step: 0.05,
    change(value) {
      node.weight = value;
      search.valueChanged(`${key} weight`);
    },
  });

const negation = (node, { key }) =>
  button(
    "NOT",
    edit(() => (node.negated = !node.negated)),
    {
      class: "toggle",
      "aria-pressed": String(node.negated),
      "data-key": `${key} not`,
    },
  );

const removeButton = (label, onclick, { key }) =>
  button("×", onclick, {
    class: "icon",
    title: label,
    "aria-label": label,
    "data-key": `${key} remove`,
  });
