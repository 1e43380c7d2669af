// The Teach screen.

import {
  bindFileInput, callApi, capProbability, createBarChart, createElement, downloadFile, formatPercent, getElement, showAlert, sleep,
} from "./common.js";
import { loadModels } from "./diagnose.js";
import { locale } from "./locale.js";

const SHORTCUT_BUTTONS = { s: "skip", z: "undo", m: "multi-select", t: "teach-model", enter: "confirm" };
// `project` is the server's state. `settings` is kept in localStorage. `selectedLabels` is null unless multi-select is on.
const state = { project: null, questions: [], currentQuestion: null, selectedLabels: null, isBusy: false, settings: {} };

const callProjectApi = (path, options) => callApi(`projects/${encodeURIComponent(getElement("project").value)}${path}`, options);
const isHealthy = (name) => state.project.explicitly_healthy.includes(name) || state.settings.healthy.includes(name)
  || (state.project.healthy.includes(name) && !state.settings.diseased.includes(name));
const getStorageKey = () => `classes ${getElement("project").value}`;
const saveSettings = () => localStorage.setItem(getStorageKey(), JSON.stringify(state.settings));

/** Wrap `action` to be ignored while another runs, so that an early key press cannot label a photo not yet displayed. */
const makeExclusive = (action) => async (...args) => {
  if (state.isBusy) return;
  state.isBusy = getElement("project").disabled = getElement("teach").ariaBusy = true;
  try {
    await action(...args);
  } finally {
    state.isBusy = getElement("project").disabled = getElement("teach").ariaBusy = false;
  }
};

export const openProjects = makeExclusive(loadProjects);

async function loadProjects(selectedName = getElement("project").value) {
  const names = await callApi("projects");
  getElement("project").replaceChildren(...names.map((name) => new Option(name, name, false, name === selectedName)));
  getElement("project-field").hidden = getElement("add-photos").hidden = !names.length;
  if (!names.length) {
    return showNotice("Teach Leafscope your own crop",
      "Create a project and add photos. Leafscope picks the ones worth labelling; about ten of each class make a model.");
  }
  state.settings = { classes: [], healthy: [], diseased: [], ...JSON.parse(localStorage.getItem(getStorageKey())) };
  await refreshProject();
}

function showNotice(title, text, ...children) {
  getElement("labelling").hidden = true;
  getElement("teach-notice").replaceChildren(createElement("h2", {}, title), createElement("p", {}, text), ...children);
}

function showProgress({ title, done, total }) {
  showNotice(title, `${done} of ${total}`, createElement("progress", { value: done, max: total }));
}

/** Poll the project until its background job ends, then display it. */
async function refreshProject() {
  let project;
  while ((project = await callProjectApi("")).progress) {
    showProgress(project.progress);
    await sleep(0.3);
  }
  state.project = project;
  getElement("add-photos").hidden = !project.takes_uploads;
  if (project.error && !project.questions) return showNotice("This project cannot be opened", project.error);
  if (project.error) showAlert(project.error);
  if (!project.questions) {
    return showNotice("Add photos", `Drop photos of healthy and sick leaves here, unsorted. There are ${project.photos}; it takes ${project.fewest} to start, and a hundred is better.`);
  }
  state.questions = project.questions;
  state.settings.classes = [...new Set([...state.settings.classes, ...Object.keys(project.classes)])];
  renderTaughtModel();
  await showNextQuestion();
}

async function showNextQuestion() {
  const [question] = state.questions, previousUrl = getElement("question").querySelector("img")?.src;
  let content = "Every photo has been asked about.";
  state.currentQuestion = null;
  if (question) {
    content = createElement("img", { src: URL.createObjectURL(await callProjectApi(`/photos/${question.id}`)), alt: question.photo });
    await content.decode();
  }
  getElement("question").replaceChildren(content);
  Object.assign(state, { currentQuestion: question, selectedLabels: null });
  URL.revokeObjectURL(previousUrl);
  const prediction = question?.sure ? ` Its guess: ${question.model_labels.join(" and ")}, ${formatPercent(capProbability(question.confidence))}.` : "";
  getElement("hint").textContent = question ? `${question.photo}. ${locale.label_requests[question.why] ?? ""}${prediction}` : "";
  getElement("teach-notice").replaceChildren();
  getElement("labelling").hidden = false;
  renderClasses();
}

function setHealthy(name, isHealthyClass) {
  for (const key of ["healthy", "diseased"]) state.settings[key] = state.settings[key].filter((other) => other !== name);
  state.settings[isHealthyClass ? "healthy" : "diseased"].push(name);
  saveSettings();
}

function renderClasses() {
  const { labelled, photos, accuracy, classes: counts, failures } = state.project;
  getElement("classes").replaceChildren(...state.settings.classes.map((name, index) => {
    const checkbox = createElement("input", {
      type: "checkbox", ariaLabel: `${name} is healthy`, onchange: () => setHealthy(name, checkbox.checked),
      checked: isHealthy(name), disabled: state.project.explicitly_healthy.includes(name),
    });
    return createElement("div", {},
      createElement("button", { onclick: () => selectLabel(name), ariaPressed: Boolean(state.selectedLabels?.includes(name)) },
        index < 9 && createElement("kbd", {}, index + 1), name, createElement("small", {}, Object.hasOwn(counts, name) ? counts[name] : 0)),
      createElement("label", { className: "checkbox muted" }, checkbox, "healthy"));
  }));
  getElement("multi-select").ariaPressed = Boolean(state.selectedLabels);
  getElement("confirm").hidden = !state.selectedLabels?.length;
  getElement("teach-model").disabled = getElement("save-proposals").disabled = Object.keys(counts).length < 2;
  const accuracyText = accuracy != null && labelled >= 12 ? ` The model gets ${formatPercent(accuracy)} of these hard ones right.` : "";
  const failureCount = Object.keys(failures).length;
  getElement("label-counts").textContent = `${labelled} of ${photos} photos labelled, and saved.${accuracyText}${failureCount ? ` ${failureCount} cannot be read.` : ""}`;
}

function renderTaughtModel() {
  const { taught } = state.project;
  if (!taught) return getElement("taught").replaceChildren();
  const labelsNeedingPhotos = taught.classes.filter((row) => row.needs_more).map((row) => row.label);
  const useModel = async () => {
    await loadModels(taught.name);
    location.hash = "diagnose";
  };
  getElement("taught").replaceChildren(createElement("div", { className: "card" },
    createElement("h2", {}, `The model ${taught.name} is ready`),
    createElement("p", {}, `It names ${formatPercent(taught.accuracy)} of your ${taught.photos} photos rightly when it has not seen them (likely ${taught.interval.map(formatPercent).join(" to ")}).`),
    createBarChart(taught.classes.map((row) => [row.label, row.recall])),
    createElement("p", {}, taught.healthy.length ? `Healthy: ${taught.healthy.join(", ")}.` : "No class is healthy."),
    labelsNeedingPhotos.length > 0 && createElement("p", {}, `More photos would help: ${labelsNeedingPhotos.join(", ")}.`),
    createElement("button", { id: "use-model", className: "primary", onclick: useModel }, "Diagnose with it")));
}

function selectLabel(name) {
  const labels = state.selectedLabels;
  if (!labels) return submitLabels([name]);
  state.selectedLabels = labels.includes(name) ? labels.filter((other) => other !== name) : [...labels, name];
  renderClasses();
}

const submitLabels = makeExclusive(async (labels) => {
  // After a lost connection the previous photo may still be displayed, so load the next one first.
  if (!state.currentQuestion) return refreshProject();
  Object.assign(state.project, await callProjectApi(`/photos/${state.currentQuestion.id}/labels`, { method: "PUT", body: { labels } }));
  state.currentQuestion = null;
  state.questions.shift();
  await (state.questions.length ? showNextQuestion() : refreshProject());
});

const undoLabels = makeExclusive(async () => {
  const { undone, ...counts } = await callProjectApi("/undo", { method: "POST" });
  Object.assign(state.project, counts);
  state.questions = [...undone, ...state.questions.filter(({ id }) => !undone.some((question) => question.id === id))];
  await showNextQuestion();
});

const teachModel = makeExclusive(async (healthy) => {
  await callProjectApi("/teach", { body: { healthy, no_healthy: !healthy.length } });
  await refreshProject();
  getElement("use-model")?.focus();
});

/** Teach a model, after asking which class is healthy if none is marked. */
function handleTeachClick() {
  const names = Object.keys(state.project.classes).filter((name) => name !== "no_leaf");
  if (names.some(isHealthy)) return teachModel(names.filter(isHealthy));
  const selectHealthyClass = (name) => {
    setHealthy(name, true);
    return teachModel([name]);
  };
  const card = createElement("div", { id: "healthy-question", className: "card", tabIndex: -1 },
    createElement("h2", {}, "Which class is healthy?"),
    createElement("p", {}, "The model reports every other class as a disease."),
    createElement("p", { className: "actions" },
      names.map((name) => createElement("button", { onclick: () => selectHealthyClass(name) }, name)),
      createElement("button", { onclick: () => teachModel([]) }, "No class is healthy")));
  getElement("taught").replaceChildren(card);
  card.focus();
}

export function uploadPhotos(files) {
  if (!getElement("project").value) return showAlert("Create a project first.");
  return state.isBusy ? showAlert("Wait until this is done, then add those photos again.") : uploadFiles(files);
}

const uploadFiles = makeExclusive(async (files) => {
  const errors = [];
  for (const [index, file] of files.entries()) {
    showProgress({ title: "Adding the photos", done: index, total: files.length });
    await callProjectApi("/photos", { body: file }).catch((error) => errors.push(`${file.name}: ${error.message}`));
  }
  if (errors.length) showAlert(`${errors.length} not added. ${errors.slice(0, 3).join(". ")}.`);
  await refreshProject();
});

function bindNameForm(id, handleName) {
  const form = getElement(id);
  form.onsubmit = (event) => {
    event.preventDefault();
    const name = form.elements.title.value.trim().replace(/\s+/g, " ").normalize();
    form.reset();
    document.activeElement.blur();
    return name && handleName(name);
  };
}

bindNameForm("new-project", makeExclusive(async (name) => loadProjects((await callApi("projects", { body: { name } })).name)));
bindNameForm("new-class", (name) => {
  if (!state.settings.classes.some((other) => other.toLowerCase() === name.toLowerCase())) state.settings.classes.push(name);
  saveSettings();
  renderClasses();
});
bindFileInput("project-files", uploadPhotos);
getElement("project").onchange = () => openProjects();
getElement("skip").onclick = () => submitLabels([]);
getElement("undo").onclick = undoLabels;
getElement("multi-select").onclick = () => { state.selectedLabels = state.selectedLabels ? null : []; renderClasses(); };
getElement("confirm").onclick = () => submitLabels(state.selectedLabels);
getElement("teach-model").onclick = handleTeachClick;
getElement("save-labels").onclick = async () => downloadFile("labels.csv", await callProjectApi("/labels.csv"));
getElement("save-proposals").onclick = async () =>
  downloadFile("model-labelled.csv", await callProjectApi("/labels.csv", { query: { proposals: true } }));

addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("input:not([type=checkbox]), select");
  if (!getElement("labelling").offsetParent || isTyping || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  // Digits are matched by physical key, since some keyboard layouts need Shift for them.
  const label = state.settings.classes[/^(?:Digit|Numpad)([1-9])$/.exec(event.code)?.[1] - 1];
  const key = event.key.toLowerCase(), button = getElement(SHORTCUT_BUTTONS[key]);
  if (label) selectLabel(label);
  else if (key === "n") getElement("new-class").elements.title.focus();
  else if (button && !button.hidden) button.click();
  else return;
  event.preventDefault();
});
