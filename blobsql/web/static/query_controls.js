// The query as controls: a card for each example, and a choice of operator between neighbours.

import { $, button, html, setChildren, slider } from "./dom.js";
import { isAboutImage } from "./picture_cache.js";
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
const OPERATOR_NAMES = { same: "on the same blob as", blend: "with" };
const GROUP_TITLES = {
  relation: "Two things, arranged",
  same: "One blob that is",
  group: "Together",
  blend: "A blend of",
};

on("tree vocabulary", () =>
  setChildren($("#terms"), state.tree && controls(state.tree, { key: "q" })),
);
on("tree answer", () => setChildren($("#reading"), trees.leaves(state.tree).map(smallCard)));

/**
 * Return the controls for a node. `place.key` is its position in the tree, by which the focus
 * survives a rebuild. `place.ofBlob` is true inside a relation, `same` or `count`.
 */
function controls(node, place) {
  if (!node.operands) return card(node, place);
  const { key, parent } = place;
  const isGroup = node.kind === "group";
  const framed = !isGroup || node.negated || (parent && parent.kind !== "same");
  const ofBlob = place.ofBlob || !trees.isFormula(node);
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
  const wraps = node.operands.length === 1 && !trees.isFormula(node);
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
      !trees.isFormula(node) && countButton(node, place),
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

const styleOf = (node) => ({ "--term": termColor(trees.leaves(state.tree).indexOf(node)) });
const remove = (node) => search.searchFromTop(trees.without(state.tree, node));

function card(node, place) {
  const canNegate = node.negated || !place.ofBlob || trees.isFormula(place.parent);
  const remover = removeButton(`Remove ${nameOf(node)}`, () => remove(node), place);
  // Its words can change without a rebuild, which would take the focus away.
  const onchange = () => (remover.title = remover.ariaLabel = `Remove ${nameOf(node)}`);
  return html(
    "section",
    { class: "term", style: styleOf(node), tabindex: -1, "data-key": place.key, onchange },
    html(
      "header",
      {},
      cardTitle(node, place.key),
      countButton(node, place),
      canNegate && negation(node, place),
      remover,
    ),
    cardControls(node, place.key, importance(node, place)),
  );
}

/** Return a term in brief, for a phone, on which the cards are folded away. */
function smallCard(node, at) {
  const term = trees.terms(state.tree).find((x) => trees.leaves(x.node).includes(node));
  const isAgainst = term.against !== (term.node !== node && node.negated);
  const count =
    term.node.kind === "count" && `${COMPARISONS[term.node.comparison]} ${term.node.number} `;
  function showCard() {
    $("#fold").ariaExpanded = "true";
    $("#terms").querySelectorAll(".term")[at].scrollIntoView({ block: "center" });
  }
  return html(
    "li",
    { style: styleOf(node) },
    button([isAgainst && "NOT ", count, nameOf(node)], showCard, { class: null }),
    removeButton(`Take out ${nameOf(node)}`, () => remove(node), { key: "small" }),
  );
}

/** Return a listener that changes the tree's shape, and searches for it. */
const edit = (change) => (event) => {
  change(event.target);
  search.searchFromTop();
};

const isOfBlobs = (node) => !trees.hasCount(node) && !trees.leaves(node).some(isAboutImage);

function operatorChoice(node, at, { key, ofBlob }) {
  const pair = node.operands.slice(at, at + 2);
  const ofBlobs = pair.every(isOfBlobs);
  const current = node.operator ?? node.kind;
  const operators = new Set([
    "AND",
    "OR",
    ...(ofBlobs && !ofBlob ? ["same"] : []),
    ...(ofBlobs && !pair.some((x) => x.negated) ? state.language.relations : []),
    current,
  ]);
  const words = (x) => OPERATOR_NAMES[x] ?? x.replace("_", " ");
  return html(
    "select",
    {
      class: "joint",
      "aria-label": "Joined by",
      "data-key": `${key} joint${at}`,
      onchange: edit(({ value }) => trees.setOperator(node, at, value)),
    },
    [...operators].map((x) => html("option", { value: x, selected: x === current }, words(x))),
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
  parent &&
  trees.isFormula(parent) &&
  slider({
    label: "Importance",
    key: `${key} weight`,
    value: node.weight,
    max: 1,
    step: parent.kind === "blend" ? 0.01 : 0.05,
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
