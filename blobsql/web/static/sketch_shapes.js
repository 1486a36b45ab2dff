// The colours, textures and SVG shapes with which a sketched blob is drawn.

import { svg } from "./dom.js";

export const PAINTS = {
  red: "#d8342c",
  orange: "#f08a24",
  yellow: "#f2d53c",
  green: "#4a9a3f",
  blue: "#3f7fd9",
  purple: "#8a4bb8",
  pink: "#f08fb8",
  brown: "#85583a",
  white: "#f4f4f2",
  grey: "#8d9094",
  black: "#08080a",
};

export const TEXTURES = {
  any: {},
  smooth: { contrast: 0 },
  mottled: { contrast: 0.3, anisotropy: 0.2 },
  striped: { contrast: 0.4, anisotropy: 0.8 },
};

/** Return the name in TEXTURES that best describes a sketch. */
export function textureOf({ contrast, anisotropy }) {
  if (contrast === undefined) return "any";
  return contrast < 0.1 ? "smooth" : anisotropy >= 0.5 ? "striped" : "mottled";
}

/** Return the circles that draw a sketch round the origin. */
export function disc(sketch, r) {
  const fill = /^#[\da-f]+$/i.test(sketch.color)
    ? sketch.color
    : (PAINTS[sketch.color] ?? "#555a63");
  const texture = textureOf(sketch);
  return [
    svg("circle", { r, fill }),
    ["mottled", "striped"].includes(texture) && svg("circle", { r, fill: `url(#${texture})` }),
    svg("circle", { r, class: "mark" }),
  ];
}

export const swatch = (sketch) =>
  svg(
    "svg",
    { class: "close-up", viewBox: "-24 -24 48 48", "aria-hidden": "true" },
    disc(sketch, 18),
  );
