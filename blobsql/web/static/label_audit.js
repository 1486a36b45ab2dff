// The Labels view: the blobs whose labels disagree with those of the blobs most like them.

import * as api from "./api.js";
import { pick } from "./blob_menu.js";
import {
  $,
  button,
  catchErrors,
  errorNotice,
  fileName,
  html,
  notice,
  placeholders,
  setChildren,
} from "./dom.js";
import { inspect } from "./inspector.js";
import { aspectRatio, Photo } from "./photo_overlay.js";
import * as pictures from "./picture_cache.js";
import * as search from "./search.js";
import { on, state, termColor } from "./state.js";
import { loadVocabulary } from "./vocabulary.js";

const PAGE = 48;
let listed = null; // the collection whose labels are on show

on("vocabulary", () => ($("[data-view=labels]").hidden = state.vocabulary.labels.length < 2));

on("view", () => {
  const wanted = state.view === "labels" ? state.collection : null;
  if (wanted === listed) return;
  listed = wanted;
  setChildren($("#doubts"), wanted && placeholders(12));
  if (wanted) list(PAGE);
});

async function list(k) {
  const collection = listed;
  setChildren($("#labels-end"));
  try {
    const rows = await api.get("audit", { collection: collection.name, k });
    const found = await pictures.load(rows.map((x) => x.image_id));
    if (collection !== listed) return;
    setChildren(
      $("#doubts"),
      rows.map((row, at) => found[at] && card(row, found[at])),
    );
    setChildren(
      $("#labels-end"),
      !rows.length && notice("No label is in doubt"),
      rows.length === k && button("Show more", () => list(2 * k)),
    );
  } catch (error) {
    if (collection !== listed) return;
    setChildren($("#doubts"));
    setChildren(
      $("#labels-end"),
      errorNotice(error, () => list(k)),
    );
  }
}

function card({ blob_id, label, suggested }, picture) {
  const photo = new Photo(picture, (choice, event) => pick(photo, choice, event));
  const blob = picture.blobs.find((x) => x.id === blob_id);
  photo.mark(blob ? [{ blob, color: termColor(0) }] : []);
  const foot = html("div", { class: "foot" });
  const relabel = catchErrors(async (name) => {
    await api.post("labels", { labels: { [blob_id]: name }, collection: picture.collection });
    show(name);
    await Promise.all([pictures.reload(picture), loadVocabulary()]);
    search.repeat();
  });
  function show(current) {
    const [text, other] = current === label ? [`Make it ${suggested}`, suggested] : ["Undo", label];
    const attributes = { class: "pill", "data-key": "relabel" };
    setChildren(
      foot,
      html("b", {}, current),
      button(text, () => relabel(other), attributes),
    );
  }
  show(label);
  return html(
    "li",
    { class: "card", style: { "--ratio": aspectRatio(picture) } },
    photo.element,
    button(fileName(pictures.title(picture)), () => inspect(picture), { class: "caption" }),
    foot,
  );
}
