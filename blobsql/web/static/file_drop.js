// Uploading a photo that is dropped, pasted or chosen, and opening it in the inspector.

import { $, showError, withStatus } from "./dom.js";
import { inspect } from "./inspector.js";
import { state } from "./state.js";
import * as uploads from "./uploads.js";

const LONGEST_PAUSE = 700; // ms between the events of a drag that is still over the page
let hideTimer;
const hide = () => $("#drop").hidePopover();

$("#open-photo").onclick = () => $("#file").click();
$("#file").onchange = ({ target }) => {
  open(target.files[0]);
  target.value = "";
};

addEventListener("paste", (event) => open(event.clipboardData.files[0]));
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
  open(event.dataTransfer.files[0]);
});

async function open(file) {
  if (!file || !state.collection) return;
  try {
    inspect(await withStatus(`Finding the blobs of ${file.name}…`, uploads.addPhoto(file)));
  } catch (error) {
    showError({ message: `can't use ${file.name}: ${error.message}`, hint: error.hint });
  }
}
