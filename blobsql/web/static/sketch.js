// The sketch pad (first paper, 5.3). Its shapes are the query's sketch(...) terms.

import { $, clamp, html, percent, pointIn, refill, sentence, slider, svg } from "./dom.js";
import * as search from "./search.js";
import { disc, PAINTS, TEXTURES, textureOf } from "./shapes.js";
import { on, state, termColor } from "./state.js";
import * as trees from "./tree.js";

const pad = $("#pad");
const { width: WIDTH, height: HEIGHT } = pad.viewBox.baseVal;
const USUAL_AREA = 0.1;
const NUDGES = {
  ArrowLeft: [-0.05, 0],
  ArrowRight: [0.05, 0],
  ArrowUp: [0, -0.05],
  ArrowDown: [0, 0.05],
};

const brush = { color: "orange", area: USUAL_AREA }; // what the next blob starts as
let selected = null; // a `like` node
let drag = null;

const placed = () => trees.likes(state.tree).filter((x) => x.example.sketch);
const current = () => selected?.example.sketch ?? brush;
const rounded = (value) => Math.round(100 * clamp(value)) / 100;

on("tree", () => {
  if (!placed().includes(selected)) selected = null;
  draw();
  refill($("#tools"), tools());
});

pad.onpointerdown = (event) => {
  if (event.button !== 0) return;
  event.preventDefault();
  const point = pointIn(pad, event);
  const hit = placed()[event.target.closest(".shape")?.dataset.place];
  if (hit) select(hit);
  else place(point);
  const { x = 0.5, y = 0.5 } = current();
  drag = { dx: x - point.x, dy: y - point.y };
  pad.setPointerCapture(event.pointerId);
  focusSelected();
};
pad.onpointermove = (event) => {
  const { x, y } = pointIn(pad, event);
  if (drag && selected) move(x + drag.dx, y + drag.dy, drag);
};
pad.onlostpointercapture = () => (drag = null);
pad.onkeydown = (event) => {
  if (!selected) return;
  const { x = 0.5, y = 0.5 } = current();
  const nudge = NUDGES[event.key];
  if (nudge) move(x + nudge[0], y + nudge[1], selected);
  else if (event.key === "Delete" || event.key === "Backspace") remove();
  else return;
  event.preventDefault();
};

function place({ x, y }) {
  const known = Object.entries(brush).filter(([name]) => name in state.collection.attributes);
  selected = trees.like({ sketch: { ...Object.fromEntries(known), x: rounded(x), y: rounded(y) } });
  search.restructure(trees.added(state.tree, "AND", selected));
}

const focusSelected = () => $(".shape.selected")?.focus({ preventScroll: true });
const remove = () => search.restructure(trees.without(state.tree, selected));

function select(node) {
  if (node === selected) return;
  selected = node;
  draw();
  refill($("#tools"), tools());
}

function move(x, y, gesture) {
  Object.assign(current(), { x: rounded(x), y: rounded(y) });
  draw();
  search.adjust(gesture);
}

/** Change the selected blob and the brush alike. `cleared` attributes go first. */
function paint(attributes, cleared = []) {
  for (const sketch of [brush, current()]) {
    for (const name of cleared) delete sketch[name];
    Object.assign(sketch, attributes);
  }
  if (!selected) return refill($("#tools"), tools());
  const given = Object.keys(current()).map((name) => state.collection.attributes[name]);
  for (const feature of Object.keys(selected.settings)) {
    if (feature in state.collection.weights && !given.includes(feature))
      delete selected.settings[feature];
  }
  search.restructure();
}

function draw() {
  const all = trees.likes(state.tree);
  const shapes = placed().map((node, place) => {
    const { x = 0.5, y = 0.5, area = USUAL_AREA, color = "plain" } = node.example.sketch;
    return svg(
      "g",
      {
        class: node === selected ? "shape selected" : "shape",
        transform: `translate(${x * WIDTH} ${y * HEIGHT})`,
        style: { "--term": termColor(all.indexOf(node)) },
        tabindex: 0,
        role: "button",
        "aria-label": `${color} blob, ${percent(x)} across and ${percent(y)} down. Arrow keys move it.`,
        "data-place": place,
        onfocus: () => select(node),
      },
      disc(node.example.sketch, Math.max(6, Math.sqrt((area * WIDTH * HEIGHT) / Math.PI)) || 6),
    );
  });
  const invitation = svg("text", { x: WIDTH / 2, y: HEIGHT / 2 }, "Click anywhere to place a blob");
  const focused = pad.contains(document.activeElement);
  $("#shapes").replaceChildren(...(shapes.length ? shapes : [invitation]));
  if (focused) focusSelected();
}

function tools() {
  const sketch = current();
  const choice = (name, value, checked, onchange) =>
    html("input", {
      type: "radio",
      name,
      "aria-label": value,
      "data-key": value,
      checked,
      onchange,
    });
  return [
    html(
      "div",
      { class: "heading" },
      html("h2", {}, selected ? "This blob" : "The next blob"),
      html("p", {}, "Drag blobs to arrange them"),
    ),
    html(
      "fieldset",
      { class: "paints" },
      html("legend", {}, "Color"),
      Object.entries(PAINTS).map(([color, fill]) =>
        html(
          "label",
          { title: color, style: { background: fill } },
          choice("paint", color, sketch.color === color, () => paint({ color })),
        ),
      ),
      html(
        "label",
        { title: "Another color", class: "other" },
        html("input", {
          type: "color",
          "aria-label": "Another color",
          onchange: ({ target }) => paint({ color: target.value }),
        }),
      ),
    ),
    "contrast" in state.collection.attributes &&
      html(
        "fieldset",
        { class: "choices" },
        html("legend", {}, "Texture"),
        Object.entries(TEXTURES).map(([name, attributes]) =>
          html(
            "label",
            {},
            choice("texture", name, textureOf(sketch) === name, () =>
              paint(attributes, ["contrast", "anisotropy"]),
            ),
            sentence(name),
          ),
        ),
      ),
    slider({
      label: "Size",
      key: "size",
      value: Number(sketch.area ?? USUAL_AREA) || 0,
      max: 0.6,
      step: 0.01,
      show: percent,
      change(area) {
        brush.area = sketch.area = area;
        draw();
        if (selected) search.adjust("size");
      },
    }),
    html(
      "div",
      { class: "actions" },
      html(
        "button",
        { class: "button", "data-key": "add", onclick: () => place({ x: 0.5, y: 0.5 }) },
        "Add a blob",
      ),
      selected &&
        html(
          "button",
          { class: "button", "data-key": "remove", onclick: remove },
          "Remove this one",
        ),
    ),
  ];
}
