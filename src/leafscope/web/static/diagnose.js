// The Diagnose screen.

import {
  bindFileInput, callApi, capitalise, capProbability, createBarChart, createElement, downloadFile, formatPercent, getElement, showAlert,
} from "./common.js";
import { locale } from "./locale.js";

const MAX_PHOTOS = 100;
const state = { models: [], photos: [], selectedPhoto: null, leafIndex: null, showsAttribution: true, isUploading: false };

const getModel = () => state.models.find(({ name }) => name === getElement("model").value);
const describeLabel = (label) => getModel().labels[label] ?? { name: label, look_alikes: [] };
const formatCrop = (crop) => capitalise(crop).replaceAll("_", " ");
const getQuery = () => ({ model: getElement("model").value, crop: getElement("crop").value, tiles: getElement("tiles").value });
const getDiagnoses = () => state.photos.flatMap((photo) => photo.inspection?.diagnosis ?? []);
const getStatus = ({ error, inspection }) => (error ? (error.isFileError ? "error" : "unsent") : inspection?.diagnosis.status ?? "pending");
const createStatusIcon = () => createElement("span", { className: "status-icon" });

export async function loadModels(selectedName = getElement("model").value) {
  state.models = await callApi("models");
  getElement("model").replaceChildren(...state.models.map(({ name }) => new Option(name, name, false, name === selectedName)));
  getElement("model-field").hidden = state.models.length < 2;
  handleModelChange();
}

function handleModelChange() {
  const cropOptions = getModel().crops.map((crop) => new Option(formatCrop(crop), crop));
  getElement("crop").replaceChildren(new Option("Any", ""), ...cropOptions);
  getElement("crop").parentElement.hidden = !cropOptions.length;
  resetPhotos();
}

/** Discard every result, and diagnose `files`, by default those already added. */
function resetPhotos(files = state.photos.map((photo) => photo.file)) {
  const selectedIndex = Math.max(0, state.photos.indexOf(state.selectedPhoto));
  state.photos = [];
  addPhotos(files, selectedIndex);
}

export function addPhotos(files, selectedIndex = 0) {
  const newPhotos = files.slice(0, MAX_PHOTOS - state.photos.length).map((file) => ({ file }));
  if (newPhotos.length < files.length) showAlert(`The page holds ${MAX_PHOTOS} photos. For more, use leafscope survey.`);
  state.photos.push(...newPhotos);
  selectPhoto(newPhotos[selectedIndex] ?? state.photos[0]);
  diagnosePendingPhotos();
}

async function diagnosePendingPhotos() {
  if (state.isUploading) return;
  state.isUploading = true;
  for (let photo; (photo = state.photos.find((candidate) => getStatus(candidate) === "pending")); ) {
    try {
      photo.inspection = await callApi("inspect", { body: photo.file, query: getQuery() });
      photo.previewUrl = `data:image/jpeg;base64,${photo.inspection.preview}`;
    } catch (error) {
      photo.error = error;
    }
    if (photo === state.selectedPhoto) selectPhoto(photo);
    else renderThumbnails();
  }
  state.isUploading = false;
  await renderPooledDiagnosis();
}

function retryUnsentPhotos() {
  for (const photo of state.photos) if (getStatus(photo) === "unsent") photo.error = null;
  selectPhoto(state.selectedPhoto);
  diagnosePendingPhotos();
}

function selectPhoto(photo) {
  Object.assign(state, { selectedPhoto: photo, leafIndex: null });
  getElement("diagnose").classList.toggle("has-photos", Boolean(photo));
  if (!photo) return;
  renderThumbnails();
  renderViewer();
  renderLeafDetails();
  const diagnosis = photo.inspection?.diagnosis ?? { status: getStatus(photo), error: photo.error?.message };
  getElement("diagnosis").replaceChildren(createDiagnosisCard(diagnosis, photo.file.name));
}

async function selectLeaf(leafIndex) {
  const photo = state.selectedPhoto;
  state.leafIndex = leafIndex;
  renderAttribution();
  renderLeafDetails();
  getElement("leaf").scrollIntoView({ block: "nearest", behavior: "smooth" });
  // Severity takes longer than diagnosis, so it is requested only once a leaf is selected.
  photo.severityRequest ??= callApi("diagnose", { body: photo.file, query: { ...getQuery(), severity: true } })
    .then((diagnosis) => { photo.inspection.diagnosis = diagnosis; })
    .catch((error) => { photo.severityRequest = null; throw error; });
  await photo.severityRequest;
  if (photo === state.selectedPhoto) renderLeafDetails();
}

function renderThumbnails() {
  getElement("thumbnails").hidden = getElement("one-plant-field").hidden = state.photos.length < 2;
  getElement("thumbnails").replaceChildren(...state.photos.map((photo) => (photo.thumbnail ??= createElement("button", { onclick: () => selectPhoto(photo) }))));
  for (const photo of state.photos) {
    const status = getStatus(photo);
    photo.thumbnail.ariaPressed = photo === state.selectedPhoto;
    if (photo.thumbnail.className === status) continue;
    Object.assign(photo.thumbnail, { className: status, ariaLabel: `${photo.file.name}: ${status.replace("_", " ")}` });
    const images = photo.previewUrl ? [createElement("img", { src: photo.previewUrl, alt: "" })] : [];
    photo.thumbnail.replaceChildren(...images, createStatusIcon());
  }
  getElement("save-csv").disabled = getElement("save-json").disabled = !getDiagnoses().length;
}

function renderViewer() {
  const { inspection, previewUrl, error } = state.selectedPhoto;
  if (!inspection) return getElement("viewer").replaceChildren(error ? "No picture" : "Looking at the photo…");
  const { width, height, leaves } = inspection.diagnosis;
  const boxes = leaves.map((leaf, index) => {
    const [x0, y0, x1, y1] = leaf.box.map((coordinate, axis) => (100 * coordinate) / (axis % 2 ? height : width));
    const properties = { className: `box ${leaf.status}`, ariaLabel: `Leaf ${index + 1}: ${formatHeadline(leaf)}` };
    const box = createElement("button", { ...properties, onclick: () => selectLeaf(index) }, createElement("span", {}, index + 1));
    Object.assign(box.style, { left: `${x0}%`, top: `${y0}%`, width: `${x1 - x0}%`, height: `${y1 - y0}%` });
    // Smaller boxes go on top, so that a larger one does not intercept their clicks.
    box.style.zIndex = Math.round(10_000 - (x1 - x0) * (y1 - y0));
    return box;
  });
  const frame = createElement("div", { className: "frame" }, createElement("img", { src: previewUrl, alt: "The photo" }), createElement("canvas"), boxes);
  frame.style.setProperty("--aspect-ratio", width / height);
  getElement("viewer").replaceChildren(frame);
}

/** Dim the cells of low attribution, which needs no colour vision and leaves the lesions visible. */
function renderAttribution() {
  getElement("viewer").querySelectorAll(".box").forEach((box, index) => { box.ariaPressed = index === state.leafIndex; });
  const canvas = getElement("viewer").querySelector("canvas"), grid = state.selectedPhoto.inspection.evidence[state.leafIndex];
  if (!grid.length) return;
  Object.assign(canvas, { width: grid[0].length, height: grid.length, hidden: !state.showsAttribution });
  const rgba = grid.flat().flatMap((weight) => [8, 10, 30, 175 * (1 - Math.min(1, 1.5 * weight))]);
  canvas.getContext("2d").putImageData(new ImageData(new Uint8ClampedArray(rgba), canvas.width), 0, 0);
}

function renderLeafDetails() {
  const { inspection } = state.selectedPhoto;
  const leaves = inspection?.diagnosis.leaves ?? [], leaf = leaves[state.leafIndex];
  if (!leaf) {
    const hint = createElement("p", { className: "card" }, "Tap a leaf's box for its other possible answers, its diseased area, and what drove the answer.");
    return getElement("leaf").replaceChildren(...(leaves.length ? [hint] : []));
  }
  const severityText = leaf.severity_percent != null
    ? `${leaf.severity_percent.toFixed(1)}% of the leaf, in ${leaf.lesion_count} ${leaf.lesion_count === 1 ? "spot" : "spots"}.`
    : leaf.severity_reason ? `Not measured. ${locale.advice[leaf.severity_reason].page[0]}` : "Measuring…";
  const onchange = ({ target }) => { state.showsAttribution = target.checked; renderAttribution(); };
  const toggle = createElement("input", { type: "checkbox", checked: state.showsAttribution, onchange });
  getElement("leaf").replaceChildren(createElement("div", { className: `card result ${leaf.status}` },
    createElement("h3", {}, createStatusIcon(), ` Leaf ${state.leafIndex + 1}: ${formatHeadline(leaf)}`),
    createBarChart(leaf.candidates.map(({ label, probability }) => [describeLabel(label).name, capProbability(probability)])),
    createElement("p", {}, createElement("b", {}, "Diseased area: "), severityText),
    inspection.evidence[state.leafIndex].length > 0 && [
      createElement("label", { className: "checkbox" }, toggle, "Light up what drove the answer"),
      createElement("p", { className: "muted" }, `The lit parts look most like ${describeLabel(leaf.label).name}. They are not a measure of area.`)]));
}

async function renderPooledDiagnosis() {
  const diagnoses = getDiagnoses(), isEnabled = () => getElement("one-plant").checked && state.photos.length > 1;
  getElement("plant").replaceChildren();
  if (!isEnabled() || !diagnoses.length) return;
  state.pooledDiagnosis = await callApi("pool", { body: diagnoses });
  const caption = `The plant, from ${diagnoses.length} of ${state.photos.length} photos`;
  if (isEnabled()) getElement("plant").replaceChildren(createDiagnosisCard(state.pooledDiagnosis, caption, true));
}

function formatHeadline({ status, crop, health, conditions, label }) {
  if (status === "diseased") return conditions.map((condition) => describeLabel(condition).name).join(", ");
  if (status === "healthy") return describeLabel(label).name;
  if (status === "uncertain") {
    const text = { diseased: "looks sick, cause unknown", healthy: crop ? "looks healthy" : "looks healthy, crop unknown" }[health];
    return crop ? `${formatCrop(crop)}, ${text ?? "condition not sure"}` : capitalise(text ?? "not sure");
  }
  return { no_leaf: "No leaf found", error: "This file cannot be read", unsent: "No answer came", pending: "One moment" }[status];
}

function createDiagnosisCard(diagnosis, caption, isCompact = false) {
  const { status, label, confidence, reason, error } = diagnosis;
  const [explanation, ...tips] = locale.advice[status === "no_leaf" ? status : reason]?.page ?? [error];
  const statusText = { diseased: "Diseased", healthy: "Healthy" }[status];
  const description = status === "diseased" && !isCompact ? describeLabel(label) : {};
  return createElement("div", { className: `card result ${status}` },
    createElement("div", { className: "card-header" }, createStatusIcon(),
      createElement("div", {}, createElement("p", { className: "muted" }, caption), createElement("h2", {}, formatHeadline(diagnosis)),
        statusText && createElement("p", {}, `${statusText}, ${formatPercent(capProbability(confidence))} sure`))),
    diagnosis.tiles > 0 && diagnosis.leaves.length > 1 && createElement("p", {}, `${formatPercent(diagnosis.diseased_fraction)} of ${diagnosis.leaves.length} leaves look diseased.`),
    explanation && createElement("p", {}, explanation),
    status === "unsent" && createElement("button", { className: "primary", onclick: retryUnsentPhotos }, "Try again"),
    !isCompact && tips.length > 0 && [createElement("h3", {}, "What to try"), createElement("ul", {}, tips.map((tip) => createElement("li", {}, tip)))],
    description.symptoms && createElement("p", {}, description.symptoms),
    description.pathogen && createElement("p", { className: "muted" }, `Cause: ${description.pathogen}.`),
    description.look_alikes?.length > 0 && createElement("p", { className: "muted" }, `Can be confused with: ${description.look_alikes.join("; ")}.`));
}

/** Return the photos' diagnoses, followed by the pooled one if it is displayed. */
const getExportedDiagnoses = () => [...getDiagnoses(), ...(getElement("plant").firstChild ? [state.pooledDiagnosis] : [])];

bindFileInput("camera", addPhotos);
bindFileInput("files", addPhotos);
getElement("model").onchange = handleModelChange;
getElement("crop").onchange = getElement("tiles").onchange = () => resetPhotos();
getElement("one-plant").onchange = renderPooledDiagnosis;
getElement("clear").onclick = () => { getElement("one-plant").checked = false; resetPhotos([]); };
getElement("save-csv").onclick = async () => downloadFile("leafscope.csv", await callApi("csv", { body: getExportedDiagnoses() }));
getElement("save-json").onclick = () => downloadFile("leafscope.jsonl", new Blob(getExportedDiagnoses().map((diagnosis) => `${JSON.stringify(diagnosis)}\n`)));
