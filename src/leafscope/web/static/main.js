// Navigation between the two screens, and drag and drop on either.

import { getElement, showAlert } from "./common.js";
import { addPhotos, loadModels } from "./diagnose.js";
import { openProjects, uploadPhotos } from "./teach.js";

const isTeachScreen = () => location.hash === "#teach";

function showScreen() {
  if (location.hash.startsWith("#token=")) return location.reload();
  getElement("diagnose").hidden = isTeachScreen();
  getElement("teach").hidden = !isTeachScreen();
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = (link.hash === "#teach") === isTeachScreen() ? "page" : null;
  }
  if (isTeachScreen()) openProjects();
}

addEventListener("hashchange", showScreen);
addEventListener("unhandledrejection", ({ reason }) => showAlert(reason.message));
addEventListener("click", ({ target }) => {
  showAlert("");
  getElement(target.dataset.fileInput)?.click();
});
for (const eventType of ["dragover", "dragleave", "drop"]) {
  addEventListener(eventType, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", eventType === "dragover");
    const files = [...event.dataTransfer.files];
    if (eventType === "drop" && files.length) (isTeachScreen() ? uploadPhotos : addPhotos)(files);
  });
}

showScreen();
loadModels();
