// The sketch pad (first paper, 5.3). Its shapes are the query's sketch(...) terms.

import {
  $,
  button,
  capitalize,
  clamp,
  html,
  percent,
  pointIn,
  setChildren,
  slider,
  svg,
} from "./dom.js";
import * as trees from "./query_tree.js";
import * as search from "./search.js";
import { disc, PAINTS, TEXTURES, textureOf } from "./sketch_shapes.js";
import { on, state, termColor } from "./state.js";

const pad = $("#pad");
const { width: WIDTH, height: HEIGHT } = pad.viewBox.baseVal;
const USUAL_COLOR = "orange";
const USUAL_AREA = 0.1;
const SHORTEST_DRAG = 4; // screen pixels
const NUDGES = {
  ArrowLeft: [-0.05, 0],
  ArrowRight: [0.05, 0],
  ArrowUp: [0, -0.05],
  ArrowDown: [0, 0.05],
};

const brush = { color: USUAL_COLOR, area: USUAL_AREA }; // what the next blob starts as
let selected = null; // the `like` node that the tools change, in place of the brush
let drag = null;

const placed = () => trees.leaves(state.tree).filter((x) => x.example?.sketch);
const nodeOf = (event) => placed()[event.target.closest(".shape")?.dataset.place];
const current = () => selected?.example.sketch ?? brush;
const rounded = (value) => Math.round(100 * clamp(value)) / 100;

on("tree", () => select(placed().includes(selected) ? selected : null));
on("collection", () => {
  if (!(brush.color in PAINTS)) brush.color = USUAL_COLOR; // which every recipe can sketch
});
on("text tree", () => ($("#sketch").inert = state.unparsed)); // as the other controls wait

pad.onpointerdown = (event) => {
  if (event.button !== 0) return;
  event.preventDefault();
  const point = pointIn(pad, event);
  const hit = nodeOf(event);
  const node = hit ?? place(point);
  const { x = 0.5, y = 0.5 } = node.example.sketch;
  drag = { node, start: event, dx: x - point.x, dy: y - point.y, selects: Boolean(hit) };
  pad.setPointerCapture(event.pointerId);
  focus(node);
};
pad.onpointermove = (event) => {
  if (!drag) return;
  const { clientX, clientY } = drag.start;
  drag.selects &&= Math.hypot(event.clientX - clientX, event.clientY - clientY) < SHORTEST_DRAG;
  const { x, y } = pointIn(pad, event);
  if (!drag.selects) move(drag.node, x + drag.dx, y + drag.dy, drag);
};
pad.onpointerup = () => drag?.selects && toggle(drag.node);
pad.onlostpointercapture = () => (drag = null);
pad.onkeydown = (event) => {
  const node = nodeOf(event);
  if (!node) return;
  const { x = 0.5, y = 0.5 } = node.example.sketch;
  const nudge = NUDGES[event.key];
  if (nudge) move(node, x + nudge[0], y + nudge[1], node);
  else if (event.key === "Enter" || event.key === " ") toggle(node);
  else if (event.key === "Delete" || event.key === "Backspace") remove(node);
  else return;
  event.preventDefault();
};

function place({ x, y }) {
  const known = Object.entries(brush).filter(([name]) => name in state.collection.attributes);
  const node = trees.like({
    sketch: { ...Object.fromEntries(known), x: rounded(x), y: rounded(y) },
  });
  selected = null;
  search.treeChanged(trees.append(state.tree, "AND", node));
  return node;
}

const focus = (node) =>
  $("#shapes").children[placed().indexOf(node)]?.focus({ preventScroll: true });
const remove = (node) => search.treeChanged(trees.without(state.tree, node));
const toggle = (node) => select(node === selected ? null : node);

function select(node) {
  selected = node;
  draw();
  setChildren($("#tools"), tools());
}

function move(node, x, y, gesture) {
  Object.assign(node.example.sketch, { x: rounded(x), y: rounded(y) });
  draw();
  search.valueChanged(gesture);
}

/** Change the selected blob, or else the brush. `cleared` attributes go first. */
function paint(attributes, cleared = []) {
  for (const name of cleared) delete current()[name];
  Object.assign(current(), attributes);
  if (!selected) return setChildren($("#tools"), tools());
  if (!("contrast" in current())) delete selected.settings.texture;
  search.treeChanged();
}

function draw() {
  const all = trees.leaves(state.tree);
  const shapes = placed().map((node, at) => {
    const { x = 0.5, y = 0.5, area = USUAL_AREA, color = "plain" } = node.example.sketch;
    return svg(
      "g",
      {
        class: "shape",
        transform: `translate(${x * WIDTH} ${y * HEIGHT})`,
        style: { "--term": termColor(all.indexOf(node)) },
        tabindex: 0,
        role: "button",
        "aria-pressed": String(node === selected),
        "aria-label": `${color} blob, ${percent(x)} across and ${percent(y)} down. Arrow keys move it.`,
        "data-place": at,
      },
      disc(node.example.sketch, Math.max(6, Math.sqrt((area * WIDTH * HEIGHT) / Math.PI)) || 6),
    );
  });
  const invitation = svg("text", { x: WIDTH / 2, y: HEIGHT / 2 }, "Click anywhere to place a blob");
  const focused = document.activeElement.dataset.place;
  $("#shapes").replaceChildren(...(shapes.length ? shapes : [invitation]));
  focus(placed()[focused]);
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
      html("p", {}, "Drag a blob to move it, or click it to change it"),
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
      state.collection.any_color &&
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
            capitalize(name),
          ),
        ),
      ),
    "area" in state.collection.attributes &&
      slider({
        label: "Size",
        key: "size",
        value: Number(sketch.area ?? USUAL_AREA) || 0,
        max: 0.6,
        step: 0.01,
        show: percent,
        change(area) {
          sketch.area = area;
          draw();
          if (selected) search.valueChanged("size");
        },
      }),
    html(
      "div",
      { class: "actions" },
      button("Add a blob", () => place({ x: 0.5, y: 0.5 }), { "data-key": "add" }),
      selected && [
        button("Remove this one", () => remove(selected), { "data-key": "add remove" }),
        button("Done", () => select(null), { "data-key": "add done" }),
      ],
    ),
  ];
}
