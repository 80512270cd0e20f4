// Bar charts and scatter plots. They are HTML positioned in percent, so their text keeps its size at any width.

import { h } from "./dom.js";

const MAX_TICK_INTERVALS = 4;
const TICK_STEP_FACTORS = [1, 2, 5, 10];
const LABEL_HEIGHT_FRACTION = 0.075;
const LABEL_WIDTH_FRACTION = 0.5;

const formatFraction = (fraction) => `${fraction * 100}%`;

/** Returns a linear axis with round ticks that covers `minimum` to `maximum`. `scale` maps a value to a fraction of it. */
export function createAxis(minimum, maximum, formatTick) {
  const minimumStep = (maximum - minimum || 1) / MAX_TICK_INTERVALS;
  const step = TICK_STEP_FACTORS.map((factor) => factor * 10 ** Math.floor(Math.log10(minimumStep))).find((size) => size >= minimumStep);
  const firstIndex = Math.floor(minimum / step);
  const intervalCount = Math.max(1, Math.ceil(maximum / step) - firstIndex);
  const ticks = Array.from({ length: intervalCount + 1 }, (_, index) => ({ fraction: index / intervalCount, label: formatTick((firstIndex + index) * step) }));
  return { ticks, scale: (value) => (value / step - firstIndex) / intervalCount };
}

function renderChart(properties, xTicks, yTicks, marks) {
  const yLabels = yTicks.map(({ label }) => h("span", null, label));
  const gridLines = yTicks.map(({ fraction }) => h("span.grid-line", { style: { bottom: formatFraction(fraction) } }));
  const xLabels = xTicks.map(({ fraction, label }) => h("span", { style: { left: formatFraction(fraction) } }, label));
  return h("div.chart", properties, h("div.y-axis", null, yLabels), h("div.plot-area", null, gridLines, marks), h("div.x-axis", null, xLabels));
}

/**
 * Each of `groups` is {values, title, tickLabel?}, with one value for each series.
 * `limit` is drawn as a dashed line, unless it is null.
 */
export function renderBarChart(label, groups, limit, formatTick) {
  const yAxis = createAxis(0, Math.max(limit ?? 0, ...groups.flatMap((group) => group.values)), formatTick);
  const renderBar = (value, series) => h("span.bar", { "data-series": series, class: value ? null : "zero", style: { height: formatFraction(yAxis.scale(value)) } });
  const bars = h("div.bars", null, groups.map(({ values, title }) => h("div", { title }, values.map(renderBar))));
  const limitLine = limit !== null && h("span.grid-line.limit", { style: { bottom: formatFraction(yAxis.scale(limit)) } });
  const xTicks = groups.map((group, index) => ({ fraction: (index + 0.5) / groups.length, label: group.tickLabel })).filter((tick) => tick.label);
  return renderChart({ role: "img", "aria-label": label }, xTicks, yAxis.ticks, [bars, limitLine]);
}

/** Returns `points`, highest first, each with a `labelY` that is far enough below the labels of its neighbours. */
function positionLabels(points) {
  const positioned = [];
  for (const point of points.toSorted((left, right) => right.y - left.y)) {
    const neighbours = positioned.filter((other) => Math.abs(other.x - point.x) < LABEL_WIDTH_FRACTION);
    positioned.push({ ...point, labelY: Math.min(point.y, ...neighbours.map((other) => other.labelY - LABEL_HEIGHT_FRACTION)) });
  }
  const overflow = Math.min(0, ...positioned.map((point) => point.labelY));
  return positioned.map((point) => ({ ...point, labelY: point.labelY - overflow }));
}

/** Each of `points` is {x, y, low, high, label, title, series}. An error bar runs from `low` to `high`. */
export function renderScatterPlot(label, points, xAxis, yAxis) {
  const scaled = points.map((point) => ({ ...point, x: xAxis.scale(point.x), y: yAxis.scale(point.y), low: yAxis.scale(point.low), high: yAxis.scale(point.high) }));
  const marks = positionLabels(scaled).map(({ x, y, low, high, labelY, label: text, title, series }) =>
    h(
      "div.point",
      { "data-series": series, class: x > 0.5 ? "label-left" : null, style: { left: formatFraction(x) } },
      h("span.error-bar", { style: { bottom: formatFraction(low), height: formatFraction(high - low) } }),
      h("span.marker", { title, style: { bottom: formatFraction(y) } }),
      h("span.point-label.one-line", { title, style: { bottom: formatFraction(labelY) } }, text),
    ),
  );
  return renderChart({ role: "img", "aria-label": label }, xAxis.ticks, yAxis.ticks, marks);
}

/** `entries` are pairs of a series and its name. */
export const renderLegend = (entries) => h("p.row.small.muted", null, entries.map(([series, name]) => h("span.legend-entry", { "data-series": series }, name)));
