/** Sets attributes and appends children. A function is set as an event handler. Children that are falsy, except 0, are skipped. */
function populateNode(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node[name] = value;
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  for (const child of children.flat(Infinity)) {
    if (child instanceof Node) node.append(child);
    else if (child || child === 0) node.append(Object.assign(new Text(), { textContent: child }));
  }
  return node;
}

/** Creates an HTML element. A child that is not a Node becomes text, and is never parsed as markup. */
export const createElement = (tag, attributes = {}, ...children) => populateNode(document.createElement(tag), attributes, children);
export const createSVGElement = (tag, attributes = {}, ...children) =>
  populateNode(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Replaces the children of parent. It reuses matching nodes, so that a refresh loses no click, focus or text selection. */
export function updateChildren(parent, ...children) {
  patchChildren(parent, createElement("div", {}, children));
}

/** Makes the children of parent equal to those of template. */
function patchChildren(parent, template) {
  const newNodes = [...template.childNodes];
  newNodes.forEach((newNode, index) => {
    const oldNode = parent.childNodes[index];
    if (!oldNode) {
      parent.append(newNode);
    } else if (newNode instanceof Element && oldNode.cloneNode().isEqualNode(newNode.cloneNode())) {
      // The tag and attributes match, so only the handler and the children can differ.
      oldNode.onclick = newNode.onclick;
      patchChildren(oldNode, newNode);
    } else if (!oldNode.isEqualNode(newNode)) {
      oldNode.replaceWith(newNode);
    }
  });
  while (parent.childNodes.length > newNodes.length) parent.lastChild.remove();
}

export const renderPanel = (id, title, ...children) => createElement("section", { id }, createElement("h2", {}, title), children);
export const renderMuted = (...children) => createElement("span", { class: "muted" }, children);
export const renderNote = (text) => text && createElement("div", { class: "note", title: text }, text);
export const renderError = (message) => createElement("p", { class: "problem" }, message);

/** Maps each CSS class to the states, degradation levels and event kinds that it colours. */
const statesByStyle = {
  good: ["full", "closed", "done", "running"],
  warn: ["degraded", "minimal", "half_open", "paused", "waiting", "skipped", "retry", "wait", "fallback", "reassign", "skip"],
  bad: ["emergency", "open", "dead", "failed", "crash"],
};
export const getStyle = (state) => Object.keys(statesByStyle).find((style) => statesByStyle[style].includes(state)) ?? "plain";
export const renderBadge = (state) => createElement("span", { class: `badge ${getStyle(state)}` }, state.replaceAll("_", " "));

export function renderTable(columns, rows, emptyText) {
  if (!rows.length) return createElement("p", { class: "muted" }, emptyText);
  return createElement("div", { class: "scroll" }, createElement("table", {},
    createElement("thead", {}, createElement("tr", {}, columns.map((column) => createElement("th", { scope: "col" }, column)))),
    createElement("tbody", {}, rows.map((cells) => createElement("tr", {}, cells.map((cell) => createElement("td", {}, cell)))))));
}

/** Shows a message until it is clicked. With the style "good", it also hides after six seconds. */
export function showToast(text, style = "good") {
  const toast = Object.assign(document.getElementById("toast"), { textContent: text, className: style, hidden: false });
  toast.onclick = () => (toast.hidden = true);
  clearTimeout(toast.timer);
  if (style === "good") toast.timer = setTimeout(toast.onclick, 6000);
}

/** Returns a button that ignores clicks while action runs, and shows its error in a toast. label must name the action's target. */
export function renderButton(text, label, action) {
  async function onclick(event) {
    // The second click of a double click is ignored, because another row may have moved under the pointer.
    if (this.isBusy || event.detail > 1) return;
    this.isBusy = true;
    try {
      await action();
    } catch (error) {
      showToast(`${label}: ${error.message}`, "bad");
    }
    this.isBusy = false;
  }
  return createElement("button", { type: "button", "aria-label": label, onclick }, text);
}

/** Shows a modal form. If submit throws, the form stays open and shows the error. The promise resolves when it closes. */
export function showDialog(title, body, submitText, submit) {
  const errorText = createElement("p", { class: "problem", role: "alert" });
  const submitButton = createElement("button", { type: "submit", class: "primary" }, submitText);
  async function onsubmit(event) {
    event.preventDefault();
    submitButton.disabled = true;
    try {
      await submit();
      dialog.close();
    } catch (error) {
      errorText.textContent = error.message;
      if (!dialog.open) showToast(error.message, "bad");
    }
    submitButton.disabled = false;
  }

  const buttons = createElement("div", { class: "bar" }, renderButton("Close", "Close", () => dialog.close()), submitButton);
  const form = createElement("form", { onsubmit }, createElement("h3", {}, title), body, errorText, buttons);
  const dialog = createElement("dialog", { "aria-label": title }, form);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve();
    };
  });
}
