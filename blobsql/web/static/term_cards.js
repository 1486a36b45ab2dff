// The contents of one term's card in the query panel: its preview, name, weights and filters.

import * as api from "./api.js";
import { $, button, capitalize, catchErrors, html, percent, slider, toast } from "./dom.js";
import { inspect } from "./inspector.js";
import { closeUp } from "./photo_overlay.js";
import { exampleName, isWhole, savedName, sourceOf, summary } from "./picture_cache.js";
import { withExample } from "./query_tree.js";
import * as search from "./search.js";
import { swatch, textureOf } from "./sketch_shapes.js";
import { state } from "./state.js";
import * as teaching from "./teaching.js";
import { loadVocabulary } from "./vocabulary.js";

const LABELS = {
  semantic: "Meaning",
  objects: "Meaning",
  scene: "Scene",
  own: "Embedding",
  names: "Color names",
  categories: "Color names",
  correlogram: "Texture",
};
const MAX_WEIGHT = 4; // on a slider; the text takes more
const CONDITIONS = { taken: "the date taken", named: "in its name or metadata" };
const typedNames = new WeakMap(); // by a term's starting example, until its marks are saved

/** Return the name to show for a node that holds no others. */
export const nameOf = (node) => node.label ?? node.argument ?? exampleName(teaching.originOf(node));

/** Return whether a node is a label that is not among the collection's. */
export const isUnknownLabel = ({ label }) =>
  Boolean(label) && !state.vocabulary.labels.some((x) => x.toLowerCase() === label.toLowerCase());

/** Say what kind of term a node is, unless its card shows a picture. */
function kindOf(node) {
  if (node.kind === "label") return "a label";
  if (node.kind === "condition") return CONDITIONS[node.function];
  const { phrase, scene, name } = teaching.originOf(node);
  if (phrase || scene) return phrase ? "a thing, in words" : "the whole scene, in words";
  return savedName(name) && "a saved name";
}

/** Return a box in which to change a term's words, if it is made of words. */
function wordsBox(node, key) {
  const holder = node.example ?? node;
  const field = ["phrase", "scene", "argument"].find((x) => x in holder);
  return (
    field &&
    html("input", {
      value: holder[field],
      "aria-label": `Change ${kindOf(node)}`,
      "data-key": `${key} words`,
      onchange({ target }) {
        holder[field] = target.value = target.value.trim() || holder[field];
        search.termChanged();
      },
    })
  );
}

/** Return a card's preview and name. */
export function cardTitle(node, key) {
  const [name, kind, example] = [nameOf(node), kindOf(node), teaching.originOf(node)];
  const about = html("span", {}, kind);
  const title = wordsBox(node, key) ?? html("b", { title: name }, name);
  const named = html("div", { class: "about" }, title, about);
  if (kind) return named;
  const preview = html("button", { class: "preview", "aria-label": `Show ${name}` });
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
        about.textContent = blob ? summary(blob) : "the whole image";
      },
      () => (about.textContent = "not found"),
    );
  }
  return [preview, named];
}

/** Return a card's controls, with its slider for `importance` among them. */
export function cardControls(node, key, importance) {
  if (node.kind === "label") return [labelChoice(node, key), importance];
  if (node.kind === "condition") return importance;
  const defaults = defaultWeights(node);
  const features = Object.keys(defaults);
  const isShown = (x) => defaults[x] > 0 || x === "background" || x in node.settings;
  const weight = (x) =>
    setting(node, key, x, defaults[x], {
      label: LABELS[x] ?? capitalize(x),
      max: MAX_WEIGHT,
      step: 0.1,
    });
  const whole = isWhole(node.example);
  return [
    teaching.feedbackOf(node) && feedbackForm(node, key),
    features.filter(isShown).map(weight),
    importance,
    html(
      "details",
      { "data-key": `${key} more`, hidden: whole && features.every(isShown) },
      html("summary", {}, "More"),
      features.filter((x) => !isShown(x)).map(weight),
      !whole && filters(node, key),
    ),
  ];
}

/** Return the features to weigh, with the weights that they take unless the query says. */
function defaultWeights(node) {
  const { weights, image_weights, attributes } = state.collection;
  const { phrase, scene, name, sketch } = node.example;
  if (phrase || scene || teaching.feedbackOf(node) || savedName(name)?.taught) return {};
  if (!sketch) return isWhole(node.example) ? image_weights : weights;
  // Which feature takes a colour depends on how it is written, so it is weighed as "color".
  const given = Object.keys(sketch).filter((x) => x in attributes);
  return Object.fromEntries(given.map((x) => [x === "color" ? x : attributes[x], 1]));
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
      search.valueChanged(`${key} ${name}`);
    },
  });
}

function filters(node, key) {
  function onchange({ target }) {
    if (target.checked) node.settings.center = true;
    else delete node.settings.center;
    search.valueChanged();
  }
  const area = { max: 1, step: 0.01, show: percent };
  return [
    setting(node, key, "min_area", 0, { label: "Least area", ...area }),
    setting(node, key, "max_area", 1, { label: "Most area", ...area }),
    html(
      "label",
      { class: "check" },
      html("input", { type: "checkbox", checked: node.settings.center === true, onchange }),
      "Only the blob in the center",
    ),
  ];
}

const labelChoice = (node, key) =>
  html(
    "select",
    {
      "aria-label": "Label",
      "data-key": `${key} label`,
      onchange({ target }) {
        node.label = target.value;
        search.searchFromTop();
      },
    },
    [...new Set([node.label, ...state.vocabulary.labels])]
      .sort()
      .map((value) => html("option", { value, selected: value === node.label }, value)),
  );

/** Return a form that counts a term's marks, and can forget them or save them as a name. */
function feedbackForm(node, key) {
  const { from, good, bad } = teaching.feedbackOf(node);
  const name = html("input", {
    value: typedNames.get(from) ?? savedName(from.name)?.name,
    oninput: () => typedNames.set(from, name.value),
    placeholder: "A name, to use it again",
    required: true,
    "aria-label": "Name for what was taught",
    "data-key": `${key} name`,
  });
  function forget() {
    teaching.forget(node);
    search.treeChanged();
  }
  function onsubmit(event) {
    event.preventDefault();
    save(node, teaching.asName(name.value));
  }
  return html(
    "form",
    { class: "lesson", onsubmit },
    html("p", { class: "tip" }, `Taught by ${good.length} good, ${bad.length} bad`),
    button("Forget the marks", forget, { class: "link", "data-key": `${key} forget` }),
    name,
    html("button", { class: "button" }, "Save"),
  );
}

const save = catchErrors(async (node, name) => {
  const [{ example }, feedback] = [node, teaching.feedbackOf(node)];
  await loadVocabulary();
  if (savedName(name) && name !== feedback.from.name)
    throw Object.assign(new Error(`the name :${name} is taken`), { hint: "Choose another." });
  const taught = teaching.binding(feedback);
  await api.post("teach", { name, collection: state.collection.name, ...taught });
  toast(`Saved as :${name}`);
  await Promise.all([loadVocabulary(), search.untilParsed()]);
  if (state.feedback[example.name] !== feedback) return; // it has more marks by now
  for (const twin of withExample(state.tree, example)) twin.example = { name };
  search.searchFromTop();
});
