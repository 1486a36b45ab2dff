// A picture with an SVG overlay that highlights blobs, and lets the user click one or drag a box.

import { clamp, html, pointIn, svg } from "./dom.js";
import { blobsAt, boxPath, outline } from "./outlines.js";
import { summary } from "./picture_cache.js";

const SHORTEST_DRAG = 8; // screen pixels
const THINNEST = 0.01; // of the picture
const SAME_EDGE = 0.02; // likewise
const SMALL_BOX = 0.12; // likewise
const MOST_OUTLINED = 24; // of blobs that overlap
const WHOLE = [0, 0, 1, 1];

/** The proportions of a picture's frame. A panorama or a tall strip is fitted inside it. */
export const aspectRatio = ({ labels }) => clamp(labels.columns / labels.rows, 0.66, 2);

export const thumbnail = (picture, alt = "") =>
  html("img", { src: picture.thumbnail, alt, draggable: "false", decoding: "sync" });

export class Photo {
  #marks = svg("g", {});
  #others = svg("path", { class: "others" });
  #veil = svg("path", { class: "veil" });
  #lit = svg("path", { class: "lit" });
  #label = html("span", { class: "label" });
  #marked = [];
  #pressed = null;
  #picking = false;

  /**
   * `pick` gets `{ blob, blobs }` after a click, which are the likeliest and all of those under the
   * pointer, or `{ box }` after a drag, and the pointer's event. The choice stays lit until the
   * promise that it returns is settled. A finger scrolls, unless the photo is `drawable`.
   */
  constructor(picture, pick, drawable = false) {
    const { columns, rows } = picture.labels;
    const isTouch = (event) => event.pointerType === "touch";
    this.picture = picture;
    this.overlay = svg(
      "svg",
      {
        viewBox: `0 0 ${columns} ${rows}`,
        class: drawable && "drawable",
        "aria-hidden": "true",
        onpointerenter: () => this.outlineAll(),
        onpointerdown: (event) => (drawable || !isTouch(event)) && this.#press(event),
        onpointermove: (event) => this.#move(event),
        onpointerleave: () => this.#picking || this.light(null),
        onpointercancel: () => (this.#pressed = null),
        // A finger's drag ends in no click.
        onpointerup: (event) => isTouch(event) && this.#box(event) && this.#finish(event, pick),
        onclick: (event) => this.#finish(event, pick),
      },
      this.#others,
      this.#marks,
      this.#veil,
      this.#lit,
    );
    const style = { "--ratio": aspectRatio(picture) };
    this.element = html(
      "div",
      { class: "photo", style },
      thumbnail(picture),
      this.overlay,
      this.#label,
    );
  }

  /** Outline these blobs faintly, or else all of them, unless there are too many to make out. */
  outlineAll(blobs = this.#isCrowded() ? [] : this.picture.blobs) {
    this.#others.setAttribute("d", blobs.map((x) => outline(this.picture, x)).join(""));
  }

  /** Outline blobs, each given as `{ blob, color, against, weak }`, and dim the rest a little. */
  mark(marks) {
    const summarised = (some) =>
      some.map((x) => [x.blob.number, x.color, x.against, x.weak]).join();
    if (summarised(marks) === summarised(this.#marked)) return;
    this.#marked = marks;
    const wanted = marks.filter((x) => !x.against && !x.weak).map((x) => x.blob);
    this.#marks.replaceChildren(
      ...(wanted.length ? dimOutside(this.picture, wanted) : []),
      ...marks.flatMap((mark, place) => markOutline(this.picture, mark, marks.slice(place + 1))),
    );
  }

  /** Light up a blob, or a `{ box }`, or nothing. */
  light(blob) {
    const path = blob ? outline(this.picture, blob) : "";
    this.#lit.setAttribute("d", path);
    this.#veil.setAttribute("d", path && outside(this.picture, blob));
    this.#label.textContent = blob?.number
      ? [blob.id && `b${blob.id}`, summary(blob)].filter(Boolean).join(" · ")
      : "";
  }

  #isCrowded() {
    return this.picture.blobs.length > MOST_OUTLINED && Boolean(this.picture.blobs[0].mask);
  }

  #press(event) {
    if (event.button !== 0) return;
    this.#pressed = event;
    this.overlay.setPointerCapture(event.pointerId);
  }

  #move(event) {
    if (!event.buttons) this.#pressed = null;
    if (this.#picking) return;
    const { blob, blobs = [], box } = this.#choice(event);
    if (this.#isCrowded()) this.outlineAll(blobs);
    this.light(box ? { box } : blob);
  }

  async #finish(event, pick) {
    const choice = this.#choice(event);
    this.#pressed = null;
    if (this.#picking || !(choice.blob || choice.box)) return;
    this.light(choice.blob ?? choice);
    this.#picking = true;
    await pick(choice, event);
    this.#picking = false;
    this.light(null);
  }

  #choice(event) {
    const box = this.#box(event);
    if (box) return { box };
    const blobs = blobsAt(this.picture, pointIn(this.overlay, event));
    const isMarked = (blob) => this.#marked.some((x) => x.blob === blob);
    return { blob: blobs.find(isMarked) ?? blobs[0], blobs };
  }

  /** Return the box that is being dragged, which is at least a little wide and high. */
  #box(event) {
    const start = this.#pressed ?? event;
    if (Math.hypot(event.clientX - start.clientX, event.clientY - start.clientY) < SHORTEST_DRAG)
      return null;
    const [a, b] = [pointIn(this.overlay, start), pointIn(this.overlay, event)];
    const [left, top] = ["x", "y"].map((x) => clamp(Math.min(a[x], b[x]), 0, 1 - THINNEST));
    const far = (near, x) => clamp(Math.max(a[x], b[x]), near + THINNEST);
    return [left, top, far(left, "x"), far(top, "y")];
  }
}

let serial = 0; // for the ids by which SVG refers to clips

/** Return SVG elements that show `elements` only inside the path `d`. */
function clipped(d, ...elements) {
  const id = `clip${serial++}`;
  return [
    svg("clipPath", { id }, svg("path", { d, "clip-rule": "evenodd" })),
    svg("g", { "clip-path": `url(#${id})` }, elements),
  ];
}

const outside = (picture, blob) => boxPath(picture, WHOLE) + outline(picture, blob);

/** Dim all of a picture but some blobs, which may overlap. */
const dimOutside = (picture, [first, ...others]) =>
  others.reduce(
    (dimmed, blob) => clipped(outside(picture, blob), dimmed),
    [svg("path", { class: "veil", d: outside(picture, first) })],
  );

const isSmallBox = ({ mask, box: [left, top, right, bottom] }) =>
  mask?.length === 0 && Math.min(right - left, bottom - top) < SMALL_BOX;

/** Return whether two blobs' outlines may be drawn over each other. A partition's never are. */
const outlinesOverlap = (a, b) =>
  a === b ||
  (a.mask &&
    isSmallBox(a) === isSmallBox(b) &&
    [0, 1].every((at) => a.box[at] < b.box[at + 2] && b.box[at] < a.box[at + 2]) &&
    a.box.some((side, at) => Math.abs(side - b.box[at]) < SAME_EDGE));

/**
 * Return a blob's outline. It is drawn just inside the blob, so that a neighbour's shows too, but
 * outside a very small box. It is wider for each colour of the `later` marks that may cover it.
 */
function markOutline(picture, { blob, color, against, weak }, later) {
  const d = outline(picture, blob);
  const over = later.filter((x) => x.color !== color && outlinesOverlap(blob, x.blob));
  const style = { "--term": color, "--above": new Set(over.map((x) => x.color)).size };
  const path = svg("path", { class: `mark ${against ? "against" : weak ? "weak" : ""}`, d, style });
  return clipped(isSmallBox(blob) ? outside(picture, blob) : d, path);
}

/** A square close-up of a blob with its surroundings dimmed, or else of the whole picture. */
export function closeUp(picture, blob) {
  const { columns, rows } = picture.labels;
  const [left, top, right, bottom] = blob?.box ?? WHOLE;
  const side = Math.min(
    1.2 * Math.max((right - left) * columns, (bottom - top) * rows, 8),
    columns,
    rows,
  );
  const x = clamp(((left + right) * columns - side) / 2, 0, columns - side);
  const y = clamp(((top + bottom) * rows - side) / 2, 0, rows - side);
  return svg(
    "svg",
    { class: "close-up", viewBox: `${x} ${y} ${side} ${side}`, "aria-hidden": "true" },
    svg("image", { href: picture.thumbnail, width: columns, height: rows }),
    blob && svg("path", { class: "veil", d: outside(picture, blob) }),
    blob && svg("path", { class: "mark", d: outline(picture, blob) }),
  );
}
