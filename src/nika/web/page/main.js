// Renders the view that the route names, and polls to keep it current.
//
// A view factory takes the initial route parameters and returns a loader: an async function from the current parameters
// to {title, content, pollIntervalMs?, inboxCount?}. Calls to a loader never overlap, polling stops in a hidden tab,
// and a loader that fails is called again.

import { getJson, storeTokenFromUrl } from "./api.js";
import { renderEmptyState } from "./components.js";
import { h, renderInto } from "./dom.js";
import { restoreDrafts, startSavingDrafts } from "./drafts.js";
import { formatNumber } from "./formatting.js";
import { guardMovedButtons } from "./forms.js";
import { PHONE_MEDIA_QUERY } from "./graph_layout.js";
import { renderMessage } from "./messages.js";
import { buildHref, getRoute } from "./router.js";
import { createEvaluationView } from "./views/evaluation.js";
import { createEvaluationsView } from "./views/evaluations.js";
import { createInboxView } from "./views/inbox.js";
import { createRunView } from "./views/run.js";
import { createRunChangesView } from "./views/run_changes.js";
import { createRunsView } from "./views/runs.js";
import { createSpendView } from "./views/spend.js";
import { createTriggerView } from "./views/trigger.js";
import { createTriggersView } from "./views/triggers.js";
import { createWorkflowView } from "./views/workflow.js";
import { createWorkflowsView } from "./views/workflows.js";

const VIEW_FACTORIES = new Map([
  ["workflows", createWorkflowsView],
  ["workflow", createWorkflowView],
  ["runs", createRunsView],
  ["run", createRunView],
  ["run-changes", createRunChangesView],
  ["inbox", createInboxView],
  ["triggers", createTriggersView],
  ["trigger", createTriggerView],
  ["evaluations", createEvaluationsView],
  ["evaluation", createEvaluationView],
  ["spend", createSpendView],
]);
const RETRY_INTERVAL_MS = 2000;
const INBOX_POLL_INTERVAL_MS = 3000;

const main = document.querySelector("main");
const connectionError = document.querySelector("#connection-error");
const inboxCount = document.querySelector("#inbox-count");
const projectName = document.querySelector("#project");
const renderCallbacks = []; // from `waitForView`
let activeView;

function showError(error) {
  connectionError.hidden = error.status !== 0;
  connectionError.textContent = "The server is not responding. Retrying…";
  if (error.status === 0) return;
  if (error.status === undefined) reportError(error);
  const content =
    error.status === 401
      ? renderEmptyState("This page needs a token", "Open the URL that ", h("code", null, "nika serve"), " printed. Its token changes each time the server starts.")
      : renderEmptyState("This cannot be shown", renderMessage(error.message), " ", error.code && h("code", null, error.code));
  renderInto(main, h("div.card", null, content));
}

function showPage(view, page) {
  connectionError.hidden = true;
  document.title = `${page.title} · Nika`;
  const render = () => {
    renderInto(main, h("div.stack.large-gap", { key: view.key }, page.content));
    restoreDrafts(main);
  };
  if (view.hasRendered) guardMovedButtons(main, render);
  else render();
  if (page.inboxCount !== undefined) showInboxCount(page.inboxCount);
  if (!view.hasRendered) scrollTo(0, 0);
  view.hasRendered = true;
}

async function updateView(view) {
  clearTimeout(view.timer);
  view.needsUpdate = view.isLoading;
  if (view.isLoading) return;
  view.isLoading = true;
  const page = await view.load(getRoute().params).catch((error) => ({ error, pollIntervalMs: RETRY_INTERVAL_MS }));
  view.isLoading = false;
  if (view !== activeView) return;
  if (page.error) showError(page.error);
  else showPage(view, page);
  if (view.needsUpdate) return updateView(view);
  for (const callback of renderCallbacks.splice(0)) callback();
  if (page.pollIntervalMs) view.timer = setTimeout(() => document.hidden || updateView(view), page.pollIntervalMs);
}

function handleRouteChange() {
  const { view, params } = getRoute();
  if (!VIEW_FACTORIES.has(view)) return location.replace(buildHref("workflows"));
  for (const tab of document.querySelectorAll("[data-section]")) tab.ariaCurrent = view.startsWith(tab.dataset.section) ? "page" : null;
  document.querySelector("dialog")?.close();
  if (activeView) main.focus({ preventScroll: true });
  clearTimeout(activeView?.timer);
  activeView = { load: VIEW_FACTORIES.get(view)(params), key: location.hash };
  updateView(activeView);
}

function showInboxCount(count) {
  inboxCount.hidden = !count;
  inboxCount.textContent = formatNumber(count);
}

async function pollInbox() {
  try {
    if (!document.hidden) showInboxCount((await getJson("inbox", { limit: 0 })).total);
    projectName.textContent ||= (await getJson("server")).project;
  } catch {
    // The active view reports the same error.
  }
  setTimeout(pollInbox, INBOX_POLL_INTERVAL_MS);
}

storeTokenFromUrl();
startSavingDrafts();
addEventListener("hashchange", handleRouteChange);
addEventListener("refresh", ({ detail: callback }) => {
  if (callback) renderCallbacks.push(callback);
  updateView(activeView);
});
PHONE_MEDIA_QUERY.addEventListener("change", () => updateView(activeView));
document.addEventListener("visibilitychange", () => document.hidden || updateView(activeView));
handleRouteChange();
pollInbox();
