// Keeps what the user has typed in local storage, so that it outlives its form, the page and the server.
//
// An element from `renderDraftScope` is one draft: an object that holds the value of each named field inside it.

import { h } from "./dom.js";

const STORAGE_PREFIX = "nika-draft ";
const DRAFT_TTL_MS = 7 * 24 * 3600 * 1000;

const restoredFields = new WeakSet();
const unstoredDrafts = new Map(); // those that exceed the storage quota last as long as the page

export const readDraft = (key) => unstoredDrafts.get(key) ?? JSON.parse(localStorage.getItem(STORAGE_PREFIX + key))?.values;

export function removeDraft(key) {
  unstoredDrafts.delete(key);
  localStorage.removeItem(STORAGE_PREFIX + key);
}

export function writeDraft(key, values) {
  removeDraft(key);
  try {
    localStorage.setItem(STORAGE_PREFIX + key, JSON.stringify({ values, expiresAt: Date.now() + DRAFT_TTL_MS }));
  } catch {
    unstoredDrafts.set(key, values);
  }
}

export const renderDraftScope = (selector, key, ...content) => h(selector, { key, "data-draft": key }, content);

/** Removes the draft of the element `scope`, and resets its fields. */
export function clearDraft(scope) {
  removeDraft(scope.dataset.draft);
  for (const field of scope.querySelectorAll("[name]")) {
    if (field.type === "radio") field.checked = field.defaultChecked;
    else field.value = "";
  }
}

/** Gives each field that is new inside `root` the value from its draft, and reveals it if that is not empty. */
export function restoreDrafts(root) {
  for (const scope of root.querySelectorAll("[data-draft]")) {
    const fields = [...scope.querySelectorAll("[name]")].filter((field) => !restoredFields.has(field));
    const values = (fields.length && readDraft(scope.dataset.draft)) || {};
    for (const field of fields) {
      restoredFields.add(field);
      if (!Object.hasOwn(values, field.name)) continue;
      if (field.type === "radio") field.checked = field.value === values[field.name];
      else field.value = values[field.name];
      if (values[field.name]) field.closest("details")?.setAttribute("open", "");
    }
  }
}

/** Removes the expired drafts, and saves each edit from now on. */
export function startSavingDrafts() {
  for (const [name, text] of Object.entries(localStorage)) {
    if (name.startsWith(STORAGE_PREFIX) && JSON.parse(text).expiresAt < Date.now()) localStorage.removeItem(name);
  }
  addEventListener("input", ({ target }) => {
    const key = target.closest("[data-draft]")?.dataset.draft;
    if (key && target.name) writeDraft(key, { ...readDraft(key), [target.name]: target.value });
  });
}
