// Selects the task or item that a run's side panel shows.

import { getRoute, updateParams, waitForView } from "./router.js";

const MIN_VISIBLE_PANEL_PX = 160;

/**
 * Opens the panel for `task`, or closes it if `task` is null, and scrolls it into view. Between a task and its items, and
 * the tasks below those, the list of items keeps its filter and its page.
 */
export async function selectTask(task, item = null, itemFilter = undefined) {
  const previousTask = getRoute().params.task ?? "";
  const isSameList = task === previousTask || task?.startsWith(`${previousTask}[`) || previousTask.startsWith(`${task}[`);
  const listChanges = itemFilter || !isSameList ? { status: itemFilter, items: null } : {};
  const wasInPanel = document.querySelector(".panel").contains(document.activeElement);
  updateParams({ task, item, events: null, children: null, iterations: null, kinds: null, ...listChanges }, { addsHistoryEntry: true });
  const { top } = document.querySelector(".panel").getBoundingClientRect();
  if (task && (top < 0 || top > innerHeight - MIN_VISIBLE_PANEL_PX)) scrollBy(0, top - innerHeight / 4);
  await waitForView();
  if (wasInPanel) document.querySelector(".panel")?.focus({ preventScroll: true }); // the focused button was replaced
}
