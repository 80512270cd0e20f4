// Formats the engine's messages for the page. Where one names a command-line flag, the page names its own control.

import { h } from "./dom.js";

// Each pattern covers the engine's own wording, so that a flag in a command or in a program's output stays as it is.
const REPLACEMENTS = [
  [/--max-cost-usd(?= must be zero| is exhausted: )/g, "The cost limit"],
  [/`--model ([^`]+)` would have no effect/g, "The model `$1` would have no effect"],
  [/`--model` takes/g, "The Model field takes"],
  [/([Rr])emove the flag\.$/g, (_, initial) => `${initial === "R" ? "L" : "l"}eave the Model field empty.`],
  [/or give --model\.|or give `--model` to `nika run`\./g, "or fill in the Model field."],
  [/so `run` will need `--model`/g, "so a run needs the Model field"],
  [/Give it with --var \S+=VALUE\./g, "Fill in its field."],
  [/^--(?:from|skip|pause-before|confirm-interrupted|retry-items): /g, ""],
  [/Resume with --retry-interrupted,/g, "Choose to do it again,"],
  [/ Resume that one: --resume \S+$/g, " Open the latest attempt to continue."],
  [/Wait, or: nika control \S+ pause$/g, "Wait for it to end, or pause it."],
  [/Wait, or: nika control \S+ stop$/g, "Wait for it to end, or stop it."],
  [/`nika undo` with `--force` restores anyway, .*$/g, "Cancel, and choose Undo again to restore them anyway."],
  [/ --force restores it\.$/gm, " Choose Undo again to restore it anyway."],
  [/ See `nika diff --stat`\.$| Give it with --path or as `path`\.$/g, ""],
];

export const formatMessage = (message) => REPLACEMENTS.reduce((text, [pattern, replacement]) => text.replace(pattern, replacement), message);

/** Renders a message with its `quoted` parts as code. Its case is kept, because it may begin with a file name. */
export const renderMessage = (message) => formatMessage(message).split(/`([^`\n]+)`/).map((segment, index) => (index % 2 ? h("code", null, segment) : segment));
