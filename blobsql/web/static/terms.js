// The query as controls: a card for each example, and a choice of operator between neighbours.

import { body, identity, nameOf } from "./cards.js";
import { $, button, html, refill, slider } from "./dom.js";
import { isWhole } from "./pictures.js";
import * as search from "./search.js";
import { on, state, termColor } from "./state.js";
import * as trees from "./tree.js";

const COMPARISONS = {
  ">=": "At least",
  "=": "Exactly",
  "<=": "At most",
  ">": "More than",
  "<": "Fewer than",
};
const FRAMES = { relation: "Two things, arranged", same: "One blob that is", group: "Together" };

on("tree vocabulary", () => refill($("#terms"), state.tree && controls(state.tree, { key: "q" })));

/**
 * `key` names a node by its place in the tree, so that the focus survives a rebuild.
 * `ofBlob` says that it stands where a formula is taken on one blob.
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
    framed && head(node, place),
    node.operands.map((operand, at) => [
      at > 0 && joint(node, at - 1, place),
      controls(operand, { key: `${key}.${at}`, parent: node, ofBlob }),
    ]),
  );
}

function head(node, place) {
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
        : html("span", { class: "tip" }, FRAMES[node.kind]),
      node.kind !== "group" && counter(node, place),
      negation(node, place),
      wraps &&
        cross(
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
  const remove = () => search.refine(trees.without(state.tree, node));
  return html(
    "section",
    { class: "term", "aria-label": name, style },
    html(
      "header",
      {},
      identity(node),
      counter(node, place),
      (node.negated || !place.ofBlob || place.parent.kind === "group") && negation(node, place),
      cross(`Remove ${name}`, remove, place),
    ),
    body(node, place.key, importance(node, place)),
  );
}

/** Return a listener that changes the tree's shape, and searches for it. */
const edit = (change) => (event) => {
  change(event.target);
  search.refine();
};

const isOfBlobs = (node) =>
  !trees.hasCount(node) && !trees.leaves(node).some((x) => x.example && isWhole(x.example));

function joint(node, at, { key, ofBlob }) {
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
      onchange: edit(({ value }) => trees.rejoin(node, at, value)),
    },
    [...operators].map((x) =>
      html("option", { value: x, selected: x === node.operator }, words(x)),
    ),
  );
}

const counter = (node, { key, ofBlob }) =>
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
        search.adjust(`${key} number`);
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
      search.adjust(`${key} weight`);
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

const cross = (label, onclick, { key }) =>
  button("×", onclick, {
    class: "icon",
    title: label,
    "aria-label": label,
    "data-key": `${key} remove`,
  });
