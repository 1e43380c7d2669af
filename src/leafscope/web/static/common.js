// Shared by both screens: the API client, and DOM helpers that never parse text as HTML.

const MAX_BUSY_ATTEMPTS = 30;
const linkToken = new URLSearchParams(location.hash.slice(1)).get("token");
if (linkToken) {
  sessionStorage.setItem("token", linkToken);
  history.replaceState(null, "", location.pathname);
}

export const getElement = (id) => document.getElementById(id);
export const sleep = (seconds) => new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
export const capitalise = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;
// Never display 100%: no photo proves a diagnosis.
export const capProbability = (probability) => Math.min(probability, 0.99);

/** Create an element. Nested arrays of children are flattened, and falsy ones other than 0 omitted. */
export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

/** Create a bar chart from `[name, fraction]` rows. */
export function createBarChart(rows) {
  const cells = rows.flatMap(([name, fraction]) => [
    createElement("span", {}, name),
    createElement("progress", { value: fraction, ariaHidden: "true" }),
    createElement("b", {}, formatPercent(fraction)),
  ]);
  return createElement("div", { className: "bar-chart" }, cells);
}

/** Request `api/path`, retrying on 503. `body` is a Blob to upload, or a value to send as JSON. */
export async function callApi(path, { method, body, query = {} } = {}) {
  const token = sessionStorage.getItem("token");
  const headers = token ? { authorization: `Bearer ${token}` } : {};
  let payload;
  if (body instanceof Blob) {
    (payload = new FormData()).append("photo", body);
  } else if (body) {
    payload = JSON.stringify(body);
    headers["content-type"] = "application/json";
  }
  const queryString = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  const request = { method: method ?? (body ? "POST" : "GET"), headers, body: payload };
  for (let attempt = 1; ; attempt++) {
    const response = await fetch(`api/${path}?${queryString}`, request).catch(() => {
      throw new Error("Leafscope cannot be reached. Is it still running?");
    });
    if (response.status === 503 && attempt < MAX_BUSY_ATTEMPTS) {
      await sleep(Number(response.headers.get("retry-after")) || 1);
    } else if (response.ok) {
      // An empty body, as in a 204, may still be declared as JSON.
      const content = await response.blob();
      if (!content.size) return null;
      return content.type.includes("json") ? JSON.parse(await content.text()) : content;
    } else {
      const errorBody = await response.json().catch(() => ({}));
      const message = errorBody.error ?? errorBody.detail ?? `The server returned status ${response.status}.`;
      throw Object.assign(new Error(message), { isFileError: [413, 422].includes(response.status) });
    }
  }
}

export function downloadFile(name, blob) {
  const href = URL.createObjectURL(blob);
  createElement("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Show `message` in the alert banner, or hide the banner if it is empty. */
export function showAlert(message = "") {
  Object.assign(getElement("alert"), { textContent: capitalise(message), hidden: !message });
}

export function bindFileInput(id, handleFiles) {
  getElement(id).onchange = ({ target }) => {
    const files = [...target.files];
    target.value = "";
    handleFiles(files);
  };
}
