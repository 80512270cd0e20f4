// The route is in the URL fragment: `#/run?id=…&task=…`. It determines all that a view shows, so reloads and links work.

import { formatQuery } from "./api.js";

export function getRoute() {
  const [, view, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  return { view: view || "workflows", params: Object.fromEntries(new URLSearchParams(query)) };
}

export const buildHref = (view, params = {}) => `#/${view}${formatQuery(params)}`;

export function navigateTo(view, params) {
  history.pushState(null, "", buildHref(view, params));
  dispatchEvent(new Event("hashchange")); // at once, so that no other event reaches the previous view
}

/** Reloads the current view's data and renders it again. */
export const refreshView = () => dispatchEvent(new Event("refresh"));

/** Resolves once the view of the current route has been loaded again, and shows the result or an error. */
export function waitForView() {
  return new Promise((resolve) => dispatchEvent(new CustomEvent("refresh", { detail: resolve })));
}

/** Merges `changes` into the current view's parameters. With `addsHistoryEntry`, going back restores the previous ones. */
export function updateParams(changes, { addsHistoryEntry = false } = {}) {
  const { view, params } = getRoute();
  history[addsHistoryEntry ? "pushState" : "replaceState"](null, "", buildHref(view, { ...params, ...changes }));
  refreshView();
}
