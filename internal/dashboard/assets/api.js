import { createElement, showDialog } from "./dom.js";

const tokenStorageKey = "holdfast-token";
const getTimeoutMS = 8000;

/** Returns the parsed response. For an error response it throws an Error whose status is the HTTP status. */
async function sendRequest(method, path, body, signal) {
  const headers = body ? { "Content-Type": "application/json" } : {};
  const token = sessionStorage.getItem(tokenStorageKey);
  if (token) headers.Authorization = `Bearer ${token}`;

  const response = await fetch(path, { method, headers, body, signal, cache: "no-store" });
  const parsed = await response.json().catch(() => null);
  if (response.ok && parsed) return parsed;
  const message = parsed?.error?.message ?? `unexpected response, HTTP ${response.status}`;
  throw Object.assign(new Error(message), { status: response.status });
}

/** Sends a GET request. Parameters with empty values are omitted. */
export function getJSON(path, parameters = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value));
  return sendRequest("GET", `${path}?${query}`, undefined, AbortSignal.timeout(getTimeoutMS));
}

/** Sends a POST request. body is JSON text and not an object, so that numbers that a user typed keep every digit. */
export const postJSON = (path, body) => sendRequest("POST", path, body);

/** Escapes a name or id for a path. Browsers remove the segments "." and "..", so those are sent in the query. */
export const encodeSegment = (id) => (id === "." || id === ".." ? `?id=${id}` : encodeURIComponent(id));

export function promptForToken() {
  const input = createElement("input", { type: "password", required: true, autocomplete: "off", "aria-label": "Token" });
  const reason = sessionStorage.getItem(tokenStorageKey) ? "The worker refused that token." : "This worker needs its HOLDFAST_TOKEN.";
  const body = [createElement("p", {}, `${reason} The token is kept until this tab closes.`), input];
  return showDialog("Sign in", body, "Sign in", () => {
    const token = input.value.trim();
    if (/[^ -~]/.test(token)) throw new Error("The token has a character that is not allowed in an HTTP header.");
    sessionStorage.setItem(tokenStorageKey, token);
  });
}
