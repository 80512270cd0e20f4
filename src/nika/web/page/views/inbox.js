// The view of the runs that wait for a person.
//
// A click must reach the question that the user has read. So while the view is open, a card keeps its position, its size
// and its questions: one that stops waiting is marked and disabled, and a new one is added at the end.

import { buildRunPath, getJson } from "../api.js";
import { parseOffset, renderEmptyState, renderHeading, renderPagination, renderStatusBadge } from "../components.js";
import { h } from "../dom.js";
import { formatCount, formatShortId, formatTimestamp, joinDetails } from "../formatting.js";
import { renderQuestionsForm } from "../questions.js";
import { buildHref } from "../router.js";

const RUNS_PER_PAGE = 20;
const POLL_INTERVAL_MS = 2000;

/** A card is {run, current, isClosed}: the run as it was first shown, and its latest row, if it still has a trace. */
function renderCardBadge({ run, current, isClosed }) {
  if (!isClosed) return renderStatusBadge(current.state);
  if (!current) return renderStatusBadge("skipped", "Removed");
  if (!current.resumed_by) return renderStatusBadge("skipped", "No longer waiting");
  return renderStatusBadge("skipped", run.questions.length ? "Answered or resumed" : "Resumed");
}

function renderCardBody({ run, current, isClosed }, renderLink) {
  if (!run.questions.length) {
    const reason = run.state === "interrupted" ? "Its process exited unexpectedly. " : "It is paused, with no question. ";
    return h("p", null, reason, renderLink("See why, and resume it"), ".");
  }
  const omittedCount = run.open_questions - run.questions.length;
  const isAnswerable = !isClosed && (current.answerable ?? current.state !== "running");
  return [
    !run.answerable && h("p.muted", null, "This run was started elsewhere, so you can answer here once it has paused."),
    h("fieldset", { disabled: !isAnswerable }, renderQuestionsForm(run, run.questions)),
    omittedCount > 0 && h("p", null, renderLink(`${formatCount(omittedCount, "more question")} in this run`)),
  ];
}

function renderCard(card, index) {
  const { run, current } = card;
  const renderLink = (text) => h("a", { href: buildHref("run", { id: current?.resumed_by ?? run.id }) }, text);
  const questionCount = current?.open_questions > 1 && formatCount(current.open_questions, "question");
  const subtitle = joinDetails(`run ${formatShortId(run.id)}`, formatTimestamp(run.started_at), questionCount, run.file, run.inputs?.text);
  return h(
    "article.card.inbox-card",
    { key: `${index} ${run.id}` },
    h(
      "header.card-section",
      null,
      h("div.row.space-between", null, h("h2.one-line", null, renderLink(run.workflow)), h("span", { role: "status" }, renderCardBadge(card))),
      h("p.muted.small.one-line", { title: subtitle }, subtitle),
    ),
    h("div.card-section", null, renderCardBody(card, renderLink)),
  );
}

/** Updates an open card from `listedRun`, its row in the latest response. Without one, it may be on another page. */
async function updateCard(card, listedRun) {
  if (listedRun) {
    const isStillOpen = ({ task, hash }) => listedRun.questions.some((question) => question.task === task && question.hash === hash);
    return Object.assign(card, { current: listedRun, isClosed: !card.run.questions.every(isStillOpen) });
  }
  const current = await getJson(buildRunPath(card.run.id, "summary")).catch((error) => (error.status === 404 ? null : Promise.reject(error)));
  return Object.assign(card, { current, isClosed: !current?.in_inbox });
}

export function createInboxView() {
  let cards = [];
  let cardsOffset = 0;

  return async (params) => {
    const offset = parseOffset(params.offset);
    const { runs, total } = await getJson("inbox", { offset, limit: RUNS_PER_PAGE });
    if (offset !== cardsOffset) [cards, cardsOffset] = [[], offset];
    const getOpenCards = () => cards.filter((card) => !card.isClosed);
    await Promise.all(getOpenCards().map((card) => updateCard(card, runs.find((run) => run.id === card.run.id))));
    const shownIds = new Set(getOpenCards().map((card) => card.run.id));
    cards.push(...runs.filter((run) => !shownIds.has(run.id)).map((run) => ({ run, current: run, isClosed: false })));
    const emptyState = renderEmptyState("No run is waiting", "A run appears here when it has a question, is paused or was interrupted.");
    return {
      title: "Inbox",
      pollIntervalMs: POLL_INTERVAL_MS,
      inboxCount: total,
      content: h(
        "div.narrow",
        null,
        renderHeading("Inbox", null, `${formatCount(total, "run")} waiting, oldest first`),
        cards.length ? cards.map(renderCard) : h("div.card", null, emptyState),
        renderPagination("offset", offset, RUNS_PER_PAGE, total),
      ),
    };
  };
}
