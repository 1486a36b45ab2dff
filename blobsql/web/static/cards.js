// What a card in the query panel says of its example or label, and the settings that it offers.

import * as api from "./api.js";
import { $, button, html, percent, sentence, slider, toast, trying } from "./dom.js";
import { inspect } from "./inspector.js";
import * as lessons from "./lessons.js";
import { closeUp } from "./photo.js";
import { exampleName, isWhole, savedAs, sourceOf, summary } from "./pictures.js";
import * as search from "./search.js";
import { swatch, textureOf } from "./shapes.js";
import { state } from "./state.js";
import { listVocabulary } from "./words.js";

const LABELS = {
  semantic: "Meaning",
  objects: "Meaning",
  own: "Embedding",
  names: "Color names",
  categories: "Color names",
  correlogram: "Texture",
};
const HEAVIEST = 4; // on a slider; the text takes more

const originOf = (node) => lessons.of(node)?.from ?? node.example;

export const nameOf = (node) => node.label ?? exampleName(originOf(node));

/** Return a card's preview and name. */
export function identity(node) {
  const name = nameOf(node);
  const about = html("span", {});
  const named = html("div", { class: "about", title: name }, html("b", {}, name), about);
  const example = originOf(node);
  const kind = !example
    ? "a label"
    : example.phrase
      ? "in words"
      : savedAs(example.name) && "a saved name";
  about.textContent = kind ?? "";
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
export function body(node, key, importance) {
  if (node.kind === "label") return [labelChoice(node, key), importance];
  const defaults = defaultWeights(node);
  const features = Object.keys(defaults);
  const isUsual = (x) => defaults[x] > 0 || x === "background" || x in node.settings;
  const weight = (x) =>
    setting(node, key, x, defaults[x], {
      label: LABELS[x] ?? sentence(x),
      max: HEAVIEST,
      step: 0.1,
    });
  const whole = isWhole(node.example);
  return [
    lessons.of(node) && lesson(node, key),
    features.filter(isUsual).map(weight),
    importance,
    html(
      "details",
      { "data-key": `${key} more`, hidden: whole && features.every(isUsual) },
      html("summary", {}, "More"),
      features.filter((x) => !isUsual(x)).map(weight),
      !whole && filters(node, key),
    ),
  ];
}

/** Return the features to weigh, with the weights that they take unless the query says. */
function defaultWeights(node) {
  const { weights, image_weights, attributes } = state.collection;
  const { phrase, name, sketch } = node.example;
  if (phrase || lessons.of(node) || savedAs(name)?.taught) return {};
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
        search.refine();
      },
    },
    [...new Set([node.label, ...state.vocabulary.labels])]
      .sort()
      .map((value) => html("option", { value, selected: value === node.label }, value)),
  );

/** Show a term's marks, and offer to forget them or to save what they teach. */
function lesson(node, key) {
  const { from, good, bad } = lessons.of(node);
  const name = html("input", {
    value: savedAs(from.name)?.name,
    placeholder: "A name, to use it again",
    required: true,
    "aria-label": "Name for what was taught",
    "data-key": `${key} name`,
  });
  function forget() {
    lessons.forget(node);
    search.refine();
  }
  function onsubmit(event) {
    event.preventDefault();
    save(node, name.value.trim().replace(/^:/, "").replace(/\s+/g, "_").toLowerCase());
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

const save = trying(async (node, name) => {
  const { from, ...marks } = lessons.of(node);
  await listVocabulary();
  // `teach` adds marks to a name that exists, which is meant only if they started from it.
  const adds = name === from.name && !savedAs(name)?.shared;
  if (savedAs(name) && name !== from.name) throw new Error(`the name :${name} is taken`);
  const taught = lessons.binding(adds ? marks : { from, ...marks });
  await api.post("teach", { name, collection: state.collection.name, ...taught });
  await Promise.all([listVocabulary(), search.readable()]);
  node.example = { name };
  toast(`Saved as :${name}`);
  search.restructure();
});
