// One picture, large: its blobs as a list that a keyboard can reach, and why it scored as it did.

import * as api from "./api.js";
import { $, advice, html, percent, refill } from "./dom.js";
import { matchesOf } from "./matches.js";
import { closeUp, Photo } from "./photo.js";
import { take, WAYS } from "./picking.js";
import { colorNames, title } from "./pictures.js";
import { request } from "./search.js";
import { state } from "./state.js";

const dialog = $("#inspector");
dialog.onpointerdown = (event) => event.target === dialog && dialog.close();

export function inspect(picture, result) {
  const photo = new Photo(picture, (choice) => take(picture, choice));
  const matches = result ? matchesOf(state.answer.tree, result) : [];
  photo.outlineAll();
  photo.mark(matches.flatMap((x) => x.marks));
  refill(
    dialog,
    html(
      "header",
      {},
      html("h2", { id: "inspector-title" }, title(picture)),
      html("p", {}, picture.id && `i${picture.id} · `, `${picture.width} × ${picture.height}`),
      html("button", { class: "icon", "aria-label": "Close", onclick: () => dialog.close() }, "×"),
    ),
    html(
      "div",
      { class: "columns" },
      html(
        "div",
        {},
        photo.element,
        html("p", { class: "tip" }, "Click a blob, or drag a box, to search for it."),
        facts(picture),
      ),
      html(
        "div",
        {},
        result && why(result, matches),
        html("h3", {}, "Add to the query"),
        html(
          "ul",
          { class: "blobs" },
          [...picture.blobs, null].map((blob) => row(photo, blob)),
        ),
      ),
    ),
  );
  if (!dialog.open) dialog.showModal();
}

function row(photo, blob) {
  const name = !blob ? "Whole image" : blob.id ? `b${blob.id}` : `Blob ${blob.number}`;
  const [light, dim] = [() => photo.light(blob), () => photo.light(null)];
  const button = (way) =>
    html(
      "button",
      {
        "aria-label": `${way.label}: ${name}`,
        title: way.label,
        onclick: () => take(photo.picture, { blob }, way),
      },
      way.label.split(" ")[0],
    );
  return html(
    "li",
    { onpointerenter: light, onpointerleave: dim, onfocusin: light, onfocusout: dim },
    closeUp(photo.picture, blob),
    html(
      "div",
      { class: "about" },
      html("b", {}, name),
      blob && html("span", {}, `${colorNames(blob)} · ${percent(blob.area)}`),
    ),
    html("div", { class: "ways" }, WAYS.map(button)),
  );
}

function facts({ id, path, meta = "{}" }) {
  const entries = [...(id && path ? [["path", path]] : []), ...Object.entries(JSON.parse(meta))];
  return html(
    "dl",
    {},
    entries.map(([name, value]) => [
      html("dt", {}, name),
      html("dd", {}, typeof value === "string" ? value : JSON.stringify(value)),
    ]),
  );
}

function why(result, matches) {
  const body = html("div", {}, html("p", { class: "tip" }, "Loading…"));
  api.post("explain", { ...request(state.answer.text), image_id: result.image_id }).then(
    (rows) =>
      refill(
        body,
        matches.map((match) =>
          reasons(
            match,
            rows.filter((x) => x.term === match.term),
          ),
        ),
      ),
    (error) => refill(body, html("p", { class: "tip" }, advice(error))),
  );
  return html(
    "section",
    { class: "why" },
    html("h3", {}, `Why it scores ${result.score.toFixed(3)}`),
    body,
  );
}

function reasons(match, rows) {
  const cells = (x, place) => [
    x.blob_id === rows[place - 1]?.blob_id ? "" : x.blob_id ? `b${x.blob_id}` : "image",
    x.feature,
    `distance ${x.distance.toFixed(3)} × ${x.weight}`,
  ];
  return html(
    "div",
    { class: "reason" },
    html(
      "p",
      {},
      match.dots(),
      html("code", {}, match.term),
      rows.some((x) => x.decided) && html("span", { class: "badge" }, "decided"),
      html("b", {}, match.score.toFixed(3)),
    ),
    html(
      "table",
      {},
      rows
        .filter((x) => x.feature)
        .map((x, place) =>
          html(
            "tr",
            {},
            cells(x, place).map((cell) => html("td", {}, cell)),
          ),
        ),
    ),
  );
}
