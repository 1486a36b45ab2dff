// Saving the results on the screen, or all that reach the cutoff, as a file.

import * as api from "./api.js";
import { $, catchErrors, counted, saveOrOpen, toast } from "./dom.js";
import { on, state } from "./state.js";

const SUFFIXES = { csv: "csv", coco: "json" };

on("answer", () => {
  const results = state.error ? [] : (state.answer?.results ?? []);
  $("#export").hidden = !results.length;
  $("#extent [value=shown]").textContent = `these ${results.length}`;
  $("#extent [value=all]").textContent = `all that reach ${state.collection.cutoff}`;
});

$("#export").onclick = catchErrors(async ({ target }) => {
  const { format } = target.dataset;
  if (!format) return;
  const { asked, among, results } = state.answer;
  const { cutoff } = state.collection;
  const all = $("#extent").value === "all";
  const shown = { among: results.map((x) => x.image_id), k: results.length };
  const extent = all ? { among, min_score: cutoff } : shown;
  // Ask again first, since images may have been removed.
  const left = (await api.post("query", { ...asked, k: 1, ...extent })).results.length;
  if (!left)
    throw Object.assign(new Error(all ? `no image reaches ${cutoff}` : "these images are gone"), {
      hint: "No file was saved.",
    });
  const file = await api.file("export", { ...asked, ...extent, format });
  saveOrOpen(file, `results.${SUFFIXES[format]}`);
  if (!all && left < results.length)
    toast(`Saved ${counted(left, "result")}. The rest have left the collection.`, "note");
});
