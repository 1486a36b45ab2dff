// A picture whose blobs light up under the pointer, and on which a box can be dragged.

import { clamp, html, pointIn, svg } from "./dom.js";
import { blobAt, boxPath, outline } from "./outlines.js";
import { colorNames } from "./pictures.js";

const SHORTEST_DRAG = 8; // screen pixels
const WHOLE = [0, 0, 1, 1];

/** The proportions of a picture's frame. A panorama or a tall strip is fitted inside it. */
export const ratio = ({ labels }) => clamp(labels.columns / labels.rows, 0.66, 2);

export const thumbnail = (picture, alt = "") =>
  html("img", { src: picture.thumbnail, alt, draggable: "false", decoding: "sync" });

export class Photo {
  #marks = svg("g", {});
  #others = svg("path", { class: "others" });
  #veil = svg("path", { class: "veil" });
  #lit = svg("path", { class: "lit" });
  #label = html("span", { class: "label" });
  #marked = "";
  #pressed = null;
  #picking = false;

  /**
   * `pick` gets `{ blob }` after a click or `{ box }` after a drag, and the pointer's event.
   * The choice stays lit until the promise that it returns is settled.
   */
  constructor(picture, pick) {
    const { columns, rows } = picture.labels;
    this.picture = picture;
    this.overlay = svg(
      "svg",
      {
        viewBox: `0 0 ${columns} ${rows}`,
        "aria-hidden": "true",
        onpointerenter: () => this.outlineAll(),
        onpointerdown: (event) => this.#press(event),
        onpointermove: (event) => this.#move(event),
        onpointerleave: () => this.light(null),
        onpointercancel: () => (this.#pressed = null),
        onclick: (event) => this.#click(event, pick),
      },
      this.#others,
      this.#marks,
      this.#veil,
      this.#lit,
    );
    const style = { "--ratio": ratio(picture) };
    this.element = html(
      "div",
      { class: "photo", style },
      thumbnail(picture),
      this.overlay,
      this.#label,
    );
  }

  outlineAll() {
    this.#others.setAttribute(
      "d",
      this.picture.blobs.map((x) => outline(this.picture, x)).join(""),
    );
  }

  /** Outline blobs, each given as `{ blob, color, against }`, and dim the rest a little. */
  mark(marks) {
    const summary = marks.map((x) => [x.blob.number, x.color, x.against]).join();
    if (summary === this.#marked) return;
    this.#marked = summary;
    const wanted = new Set(marks.filter((x) => !x.against).map((x) => x.blob));
    const clear = [...wanted].map((blob) => outline(this.picture, blob)).join("");
    this.#marks.replaceChildren(
      svg("path", { class: "veil", d: clear && boxPath(this.picture, WHOLE) + clear }),
      ...marks.map(({ blob, color, against }, place) => {
        // Where terms share a blob, the earlier lines are wider, so that each shows.
        const above = marks.slice(place + 1).filter((x) => x.blob === blob).length;
        const style = { "--term": color, "--above": above };
        return svg("path", {
          class: against ? "mark against" : "mark",
          d: outline(this.picture, blob),
          style,
        });
      }),
    );
  }

  /** Light up a blob, or a `{ box }`, or nothing. */
  light(blob) {
    const path = blob ? outline(this.picture, blob) : "";
    if (this.#picking || path === this.#lit.getAttribute("d")) return;
    this.#lit.setAttribute("d", path);
    this.#veil.setAttribute("d", path && boxPath(this.picture, WHOLE) + path);
    this.#label.textContent = blob?.number
      ? [blob.id && `b${blob.id}`, colorNames(blob)].filter(Boolean).join(" · ")
      : "";
  }

  #press(event) {
    if (event.button !== 0 || event.pointerType === "touch") return; // a finger scrolls
    this.#pressed = event;
    this.overlay.setPointerCapture(event.pointerId);
  }

  #move(event) {
    if (!event.buttons) this.#pressed = null;
    const { blob, box } = this.#choice(event);
    this.light(box ? { box } : blob);
  }

  async #click(event, pick) {
    const { blob, box } = this.#choice(event);
    this.#pressed = null;
    if (this.#picking || !(blob || box)) return;
    this.light(box ? { box } : blob);
    this.#picking = true;
    await pick({ blob, box }, event);
    this.#picking = false;
    this.light(null);
  }

  #choice(event) {
    const [start, end] = [this.#pressed ?? event, event];
    const [a, b] = [pointIn(this.overlay, start), pointIn(this.overlay, end)];
    const shorter = Math.min(
      Math.abs(end.clientX - start.clientX),
      Math.abs(end.clientY - start.clientY),
    );
    if (shorter < SHORTEST_DRAG) return { blob: blobAt(this.picture, b) };
    const box = [Math.min(a.x, b.x), Math.min(a.y, b.y), Math.max(a.x, b.x), Math.max(a.y, b.y)];
    return { box: box.map((x) => clamp(x)) };
  }
}

/** A square close-up of a blob with its surroundings dimmed, or else of the whole picture. */
export function closeUp(picture, blob) {
  const { columns, rows } = picture.labels;
  const [left, top, right, bottom] = blob?.box ?? WHOLE;
  const side = Math.min(
    1.2 * Math.max((right - left) * columns, (bottom - top) * rows),
    columns,
    rows,
  );
  const x = clamp(((left + right) * columns - side) / 2, 0, columns - side);
  const y = clamp(((top + bottom) * rows - side) / 2, 0, rows - side);
  return svg(
    "svg",
    { class: "close-up", viewBox: `${x} ${y} ${side} ${side}`, "aria-hidden": "true" },
    svg("image", { href: picture.thumbnail, width: columns, height: rows }),
    blob && svg("path", { class: "veil", d: boxPath(picture, WHOLE) + outline(picture, blob) }),
    blob && svg("path", { class: "mark", d: outline(picture, blob) }),
  );
}
