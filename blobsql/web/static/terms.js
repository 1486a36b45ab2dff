// The query as controls: a card for each example, and a choice of operator between neighbours.

import { $, html, percent, refill, sentence, slider } from "./dom.js";
import { inspect } from "./inspector.js";
import { closeUp } from "./photo.js";
import { colorNames, sourceOf } from "./pictures.js";
import * as search from "./search.js";
import { swatch, textureOf } from "./shapes.js";
import { on, state, termColor } from "./state.js";
import * as trees from "./tree.js";
import { holding } from "./uploads.js";

const LABELS = { semantic: "Meaning", categories: "Color names", correlogram: "Texture" };
const HEAVIEST = 4; // on a slider; the text takes more

on("tree", () => refill($("#terms"), state.tree && controls(state.tree, null, "q")));

/** `key` names a node by its place in the tree, so that the focus survives a rebuild. */
function controls(node, parent, key) {
  if (node.kind === "like") return card(node, parent, key);
  const framed = parent || node.kind === "relation" || node.negated;
  return html(
    "div",
    { class: framed ? "group framed" : "group" },
    framed &&
      html(
        "div",
        { class: "group-head" },
        importance(node, parent, key) ||
          html(
            "span",
            { class: "tip" },
            node.kind === "relation" ? "Two blobs, arranged" : "The whole query",
          ),
        negation(node, key),
      ),
    node.operands.map((operand, place) => [
      place > 0 && joint(node, place - 1, `${key} joint${place}`),
      controls(operand, node, `${key}.${place}`),
    ]),
  );
}

function joint(node, place, key) {
  const pair = node.operands.slice(place, place + 2);
  const relatable = pair.every((x) => x.kind === "like" && !x.negated && !isWhole(x.example));
  const operators = ["AND", "OR", ...(relatable ? state.language.relations : [])];
  return html(
    "select",
    {
      class: "joint",
      "aria-label": "Joined by",
      "data-key": key,
      onchange({ target }) {
        trees.rejoin(node, place, target.value);
        search.restructure();
      },
    },
    operators.map((x) =>
      html("option", { value: x, selected: x === node.operator }, x.replace("_", " ")),
    ),
  );
}

function card(node, parent, key) {
  const defaults = defaultWeights(node.example);
  const features = Object.keys(defaults);
  const isUsual = (x) => defaults[x] > 0 || x === "background" || x in node.settings;
  const weight = (x) =>
    setting(node, key, x, defaults[x], {
      label: LABELS[x] ?? sentence(x),
      max: HEAVIEST,
      step: 0.1,
    });
  const remove = () => search.restructure(trees.without(state.tree, node));
  const name = exampleName(node.example);
  const style = { "--term": termColor(trees.likes(state.tree).indexOf(node)) };
  return html(
    "section",
    { class: "term", "aria-label": name, style },
    html(
      "header",
      {},
      identity(node.example, name),
      parent?.kind !== "relation" && negation(node, key),
      html(
        "button",
        {
          class: "icon",
          "aria-label": `Remove ${name}`,
          "data-key": `${key} remove`,
          onclick: remove,
        },
        "×",
      ),
    ),
    features.filter(isUsual).map(weight),
    importance(node, parent, key),
    html(
      "details",
      { "data-key": `${key} more`, hidden: isWhole(node.example) && features.every(isUsual) },
      html("summary", {}, "More"),
      features.filter((x) => !isUsual(x)).map(weight),
      !isWhole(node.example) && filters(node, key),
    ),
  );
}

/** Return the features that an example has, with the weights they take unless the query says. */
function defaultWeights(example) {
  const { weights, image_weights, attributes } = state.collection;
  if (!example.sketch) return isWhole(example) ? image_weights : weights;
  const given = Object.keys(example.sketch).filter((x) => x in attributes);
  return Object.fromEntries(given.map((x) => [attributes[x], 1]));
}

const isWhole = ({ image, name, center }) =>
  !center && Boolean(image || holding(name)?.bindings[name].whole);

function exampleName({ blob, image, name, center, sketch }) {
  if (sketch) return "sketch";
  return (center ? "center of " : "") + (blob ? `b${blob}` : name ? `:${name}` : `i${image}`);
}

function identity(example, name) {
  const preview = html("button", { class: "preview", "aria-label": `Show ${name}` });
  const about = html("span", {});
  if (example.sketch) {
    preview.append(swatch(example.sketch));
    preview.onclick = () => $("[data-view=sketch]").click();
    about.textContent = [example.sketch.color, textureOf(example.sketch)]
      .filter((x) => x && x !== "any")
      .join(", ");
  } else {
    preview.disabled = true;
    sourceOf(example).then(
      ({ picture, blob }) => {
        if (!picture) return;
        preview.append(closeUp(picture, blob));
        Object.assign(preview, { disabled: false, onclick: () => inspect(picture) });
        about.textContent = blob
          ? `${colorNames(blob)} · ${percent(blob.area)}`
          : "the whole image";
      },
      () => (about.textContent = "not found"),
    );
  }
  return [preview, html("div", { class: "about" }, html("b", {}, name), about)];
}

/** A slider for one of a `like`'s settings, which is left out of the text at its default. */
function setting(node, key, name, usual, options) {
  return slider({
    ...options,
    key: `${key} ${name}`,
    value: Number(node.settings[name] ?? usual) || 0,
    change(value) {
      if (value === usual) delete node.settings[name];
      else node.settings[name] = value;
      search.adjust(`${key} ${name}`);
    },
  });
}

function filters(node, key) {
  function onchange({ target }) {
    if (target.checked) node.settings.center = true;
    else delete node.settings.center;
    search.adjust();
  }
  return [
    setting(node, key, "min_area", 0, { label: "Least area", max: 1, step: 0.01, show: percent }),
    html(
      "label",
      { class: "check" },
      html("input", { type: "checkbox", checked: node.settings.center === true, onchange }),
      "Only the blob in the center",
    ),
  ];
}

const importance = (node, parent, key) =>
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

const negation = (node, key) =>
  html(
    "button",
    {
      class: "not",
      "aria-pressed": String(node.negated),
      "data-key": `${key} not`,
      onclick() {
        node.negated = !node.negated;
        search.restructure();
      },
    },
    "NOT",
  );
