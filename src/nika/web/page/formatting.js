// Formats numbers, times and states for display.

const STATE_LABELS = { success: "Succeeded", failure: "Failed" };

export const formatNumber = (value) => value.toLocaleString("en");

export const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;

/** Joins the truthy `parts` with a separator. */
export const joinDetails = (...parts) => parts.filter(Boolean).join(" · ");

export const capitalize = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** Shows cents, or three significant digits below a dollar. Rounds up, so a ceiling stays valid and no cost shows as 0. */
export function formatDollars(amount) {
  const decimals = amount >= 1 || amount <= 0 ? 2 : Math.min(12, 2 - Math.floor(Math.log10(amount)));
  const rounded = Math.ceil(Number((amount * 10 ** decimals).toFixed(6))) / 10 ** decimals;
  return `$${rounded.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: decimals })}`;
}

export const formatPercent = (fraction) => fraction.toLocaleString("en", { style: "percent", maximumFractionDigits: 1 });

export function formatDuration(milliseconds) {
  if (milliseconds === null) return "";
  if (milliseconds < 1000) return `${Math.floor(milliseconds)} ms`;
  const seconds = Math.floor(milliseconds / 1000);
  if (seconds < 60) return `${Math.floor(milliseconds / 100) / 10} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
  return `${Math.floor(seconds / 3600)} h ${Math.floor(seconds / 60) % 60} min`;
}

/** Formats the time that all the attempts of `run` took. One that was interrupted has no recorded duration. */
export const formatRunDuration = (run) => formatDuration(run.attempts.slice(0, -1).reduce((sum, attempt) => sum + attempt.duration_ms, run.duration_ms));

export function formatTimestamp(timestamp) {
  const date = new Date(timestamp);
  const isToday = date.toDateString() === new Date().toDateString();
  return date.toLocaleString([], isToday ? { timeStyle: "medium" } : { dateStyle: "medium", timeStyle: "short" });
}

/** Returns the last part of a run ID, which the command line also accepts. */
export const formatShortId = (runId) => runId.split("-").at(-1);

export const formatSpend = ({ tokens, cost_usd: cost }) => joinDetails(tokens && formatCount(tokens, "token"), cost && formatDollars(cost));

export const formatState = (state) => STATE_LABELS[state] ?? capitalize(state);

export function formatTaskProgress(task) {
  return joinDetails(
    task.items !== null && `${formatNumber(task.items_done)} of ${formatCount(task.items, "item")}`,
    task.items_failed && `${formatNumber(task.items_failed)} failed`,
    task.max_iterations && formatCount(task.iterations_done, "iteration"),
    task.attempts > 1 && formatCount(task.attempts, "attempt"),
    task.turns && task.items === null && formatCount(task.turns, "turn"),
  );
}
