// Renders the answers that models are writing now.

import { buildRunPath, getJson } from "./api.js";
import { renderSection } from "./components.js";
import { h } from "./dom.js";

/** Resolves to the answers in progress in `run`, or only to those of the task or item at `address`. */
export const loadResponses = async (run, address) => (run.state === "running" ? (await getJson(buildRunPath(run.id, "responses"), { task: address })).responses : []);

export function renderResponses(responses) {
  const renderResponse = ({ task, text }) =>
    h("div.stack", { key: task }, h("code.muted", null, task), h("pre.value.tail", { tabindex: 0 }, h("span.streaming", null, text)));
  return responses.length > 0 && renderSection("Answers in progress", responses.map(renderResponse));
}
