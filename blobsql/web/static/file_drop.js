// Uploading the photos that are dropped, pasted or chosen. One alone opens in the inspector.

import { $, showError, toast, withStatus } from "./dom.js";
import { close, inspect } from "./inspector.js";
import { state } from "./state.js";
import * as uploads from "./uploads.js";

const LONGEST_PAUSE = 700; // ms between the events of a drag that is still over the page
const MOST_FILES = 20;
let hideTimer;
const hide = () => $("#drop").hidePopover();

$("#open-photo").onclick = () => $("#file").click();
$("#file").onchange = ({ target }) => {
  add(...target.files);
  target.value = "";
};

addEventListener("paste", (event) => add(...event.clipboardData.files));
addEventListener("dragover", (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  $("#drop").showPopover();
  clearTimeout(hideTimer);
  hideTimer = setTimeout(hide, LONGEST_PAUSE);
});
addEventListener("dragleave", (event) => event.relatedTarget || hide());
addEventListener("drop", (event) => {
  hide();
  if (event.dataTransfer.files.length) event.preventDefault();
  add(...event.dataTransfer.files);
});

async function add(...files) {
  if (!files.length || !state.collection) return;
  if (files.length > MOST_FILES)
    return showError({
      message: `that is more than ${MOST_FILES} photos`,
      hint: "To add photos to the collection, run blobsql ingest.",
    });
  const [added, failures] = [[], []];
  for (const file of files) {
    await withStatus(`Finding the blobs of ${file.name}…`, uploads.addPhoto(file)).then(
      (picture) => added.push(picture),
      (error) => failures.push({ ...error, message: `can't use ${file.name}: ${error.message}` }),
    );
  }
  if (added.length === 1) inspect(added[0]);
  else if (added.length) {
    close();
    $("[data-view=browse]").click();
    $("#dropped").scrollIntoView({ block: "nearest" });
    toast(`Added ${added.length} to your photos`);
  }
  if (failures.length)
    showError({ message: failures.map((x) => x.message).join("; "), hint: failures[0].hint });
}
