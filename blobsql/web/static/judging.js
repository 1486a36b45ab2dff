// The Judge view (second paper, 4 and 6): the top results in random order, for people to tick.
//
// The server says which images to show, and which rounds they have. Saving replaces a round.

import * as api from "./api.js";
import {
  $,
  catchErrors,
  counted,
  errorNotice,
  html,
  notice,
  percent,
  setChildren,
  toast,
} from "./dom.js";
import { aspectRatio, thumbnail } from "./photo_overlay.js";
import { load } from "./picture_cache.js";
import { on, state } from "./state.js";
import { uploadsIn } from "./teaching.js";
import { recordWith } from "./uploads.js";

const LISTED = 10;
const STORAGE_KEY = "blobsql.judging";
const [panel, judgeName, save] = [$("#round"), $("#round [name=judge]"), $("#round button")];

// What the tab keeps through a reload. `unsaved` holds ticks, by round.
const tab = JSON.parse(sessionStorage.getItem(STORAGE_KEY)) ?? {
  criterion: "meaning",
  judge: "",
  seed: Math.random(),
  unsaved: {},
};
let search = null; // what the server gave for the search on show, and the `request` for it
let loads = 0;

const roundKey = (criterion = tab.criterion, judge = tab.judge) =>
  JSON.stringify([search.request.collection, search.query, search.variant, criterion, judge]);
const savedRound = () =>
  search.rounds.find((x) => x.criterion === tab.criterion && x.judge === tab.judge);
const ticks = () =>
  (tab.unsaved[roundKey()] ?? savedRound()?.ticked ?? []).filter((x) => search.shown.includes(x));

on("answer view", () => state.view === "judge" && show());

async function show() {
  const [started, answer] = [++loads, state.error ? null : state.answer];
  panel.inert = true; // until its images are those of the search
  try {
    const found = answer && (await candidates(answer));
    const rounds = await api.get("judgements", { collection: state.collection.name });
    if (started !== loads) return;
    search = found;
    panel.hidden = !search?.shown.length;
    if (!panel.hidden) deal();
    const advice = html("p", {}, "Make a query, and its best images will show here.");
    setChildren($("#rounds"), panel.hidden && notice("Nothing to judge yet", advice), list(rounds));
  } catch (error) {
    if (started !== loads) return;
    panel.hidden = true;
    setChildren($("#rounds"), errorNotice(error, show));
  }
  panel.inert = false;
}

async function candidates({ asked, tree, only, among }) {
  // Only this browser knows which stored photo a box was drawn on.
  const exclude = uploadsIn(tree).flatMap((name) => recordWith(name).id ?? []);
  const request = { ...asked, only };
  const found = await api.post("candidates", { ...request, among, exclude });
  const pictures = (await load(found.shown)).filter(Boolean);
  return { ...found, request, pictures, shown: pictures.map((x) => x.id) };
}

function deal() {
  const order = ({ id }) => (1e4 * Math.abs(Math.sin(id + tab.seed))) % 1; // random, but repeatable
  // No file names, which often give the subject away.
  const candidate = (picture, place) =>
    html(
      "li",
      { class: "card", style: { "--ratio": aspectRatio(picture) } },
      html(
        "label",
        { class: "photo" },
        thumbnail(picture, `Image ${place + 1}`),
        html("input", { type: "checkbox", value: picture.id }),
      ),
    );
  const shuffled = search.pictures.toSorted((a, b) => order(a) - order(b));
  setChildren($("#candidates"), shuffled.map(candidate));
  showTicks();
}

function showTicks() {
  sessionStorage.setItem(STORAGE_KEY, JSON.stringify(tab));
  const ticked = ticks();
  $(`#round [value=${tab.criterion}]`).checked = true;
  judgeName.value = tab.judge;
  for (const box of panel.querySelectorAll("#candidates input"))
    box.checked = ticked.includes(Number(box.value));
  const isSaved = !tab.unsaved[roundKey()] && savedRound()?.shown.join() === search.shown.join();
  const offer = ticked.length ? `Save ${counted(ticked.length, "tick")}` : "Save that none match";
  save.textContent = isSaved ? "Saved" : offer;
}

panel.onchange = ({ target }) => {
  if (target.name === "criterion") tab.criterion = target.value;
  else if (target === judgeName) changeJudge(judgeName.value.trim());
  else {
    const checked = panel.querySelectorAll("#candidates :checked");
    tab.unsaved[roundKey()] = [...checked].map((x) => Number(x.value));
  }
  showTicks();
};

/** Switch to a judge's rounds. Ticks that were made before any name was typed become theirs. */
function changeJudge(judge) {
  for (const criterion of tab.judge || !judge ? [] : ["meaning", "looks"]) {
    tab.unsaved[roundKey(criterion, judge)] ??= tab.unsaved[roundKey(criterion)];
    delete tab.unsaved[roundKey(criterion)];
  }
  tab.judge = judge;
}

save.onclick = catchErrors(async () => {
  const [{ criterion, judge }, { request, shown }, key] = [tab, search, roundKey()];
  const sent = tab.unsaved[key];
  await api.post("judgements", { ...request, criterion, judge, shown, ticked: ticks() });
  if (tab.unsaved[key] === sent) delete tab.unsaved[key];
  await show();
  save.focus();
  toast("Saved");
});

function list(rounds) {
  const row = ({ query, variant, criterion, judge, shown, ticked }) =>
    html(
      "tr",
      {},
      html("td", {}, html("code", {}, query), variant && html("p", { class: "tip" }, variant)),
      [
        criterion,
        judge,
        `${ticked.length} of ${shown.length}`,
        percent(ticked.length / shown.length),
      ].map((x) => html("td", {}, x)),
    );
  return (
    rounds.length > 0 && [
      html(
        "div",
        { class: "heading" },
        html("h2", {}, "Latest rounds"),
        html(
          "p",
          {},
          `${counted(rounds.length, "round")} in all, which `,
          html("code", {}, "blobsql evaluate --judgements"),
          " reports on",
        ),
      ),
      html(
        "table",
        {},
        html(
          "tr",
          {},
          ["Query", "For", "Judge", "Ticked", "Precision"].map((x) => html("th", {}, x)),
        ),
        rounds.slice(-LISTED).reverse().map(row),
      ),
    ]
  );
}
