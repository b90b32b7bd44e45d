// The two rooflines. Plotly is given numbers only: the trace's text goes in our own tooltip.

const MOST_DOTS = 1500;
// The chart opens on the dots that hold this share of its time. The rest can lie decades away.
const FRAMED_SHARE = 0.99;
const AXIS_ROOM = 70;
const NARROW_CHART = 480;
const PEAK_COLOURS = {
  matrix_bf16: "series-1", matrix_fp16: "series-6", matrix_fp8: "series-5", matrix_tf32: "series-4",
  matrix_fp32: "series-7", vector_fp32: "series-2", vector_bf16: "series-3", vector_fp16: "series-3",
};
const LINK_COLOURS = { memory: "series-1", host: "series-3", peer: "series-4" };
const LINK_LABELS = { memory: "memory", host: "host link", peer: "GPU links" };

// A roof is the lower of `slope * x` and `level`.
const CHARTS = {
  flops: {
    titles: ["Arithmetic intensity (FLOP per byte)", "TFLOP/s"],
    unit: "TFLOP/s",
    holds: (op) => op.tflops && op.bytes && op.link === "memory",
    point: (op) => [op.flops / op.bytes, op.tflops],
    group: (op) => op.peak,
    label: (peak) => peakName(peak),
    colour: (peak) => PEAK_COLOURS[peak] ?? "series-8",
    roof: (peak) => ({ level: data.roofs.tflops[peak], slope: data.roofs.gbps.memory / 1000 }),
    slopeLabel: () => `memory ${figure(data.roofs.gbps.memory)} GB/s`,
  },
  bandwidth: {
    titles: ["Bytes moved by one call", "GB/s"],
    unit: "GB/s",
    xLabel: formatBytes,
    holds: (op) => op.gbps,
    point: (op) => [op.bytes / op.calls, op.gbps],
    group: (op) => (op.floor_us == null ? null : op.link),
    label: (link) => LINK_LABELS[link],
    colour: (link) => LINK_COLOURS[link] ?? "series-8",
    roof: (link) => ({ level: data.roofs.gbps[link], slope: data.roofs.latency_us ? 1e-3 / data.roofs.latency_us : Infinity }),
    slopeLabel: () => `latency ${formatUs(data.roofs.latency_us)}`,
  },
};

// `zoom` has the ranges that the reader dragged out, in decades.
const roofline = { name: "flops", framesAll: false, zoom: null };
const plainLabel = (text) => text.replace(/[<>&]/g, " ");

function dotTrace(chart, ops) {
  const largest = Math.max(...ops.map((op) => op.gpu_us));
  const lit = (op) => !selection?.rows || selection.rows.has(op.row);
  return {
    mode: "markers",
    x: ops.map((op) => chart.point(op)[0]),
    y: ops.map((op) => chart.point(op)[1]),
    customdata: ops.map((op) => op.row),
    hoverinfo: "none",
    marker: {
      size: ops.map((op) => Math.max(40 * Math.sqrt(op.gpu_us / largest), op.flag ? 9 : 6)),
      symbol: ops.map((op) => (op.flag ? "triangle-up" : op.limit === "latency" ? "diamond" : "circle")),
      color: ops.map((op) => colour(chart.colour(chart.group(op)))),
      opacity: ops.map((op) => (lit(op) ? 0.78 : 0.13)),
      line: {
        color: ops.map((op) => colour(op.flag ? "bad" : selection?.rows?.has(op.row) ? "text" : "card")),
        width: ops.map((op) => (op.flag ? 2 : 1)),
      },
    },
  };
}

function framedDots(ops) {
  let left = FRAMED_SHARE * sum(ops, (op) => op.gpu_us);
  const longest = (op) => (left -= op.gpu_us) + op.gpu_us > 0;
  return ops.filter((op) => longest(op) || roofline.framesAll || op.flag || selection?.rows?.has(op.row));
}

function noteUnseenDots(chart, held, ops, ranges) {
  const inside = (value, axis) => value >= 10 ** ranges[axis][0] && value <= 10 ** ranges[axis][1];
  const outside = ops.filter((op) => !chart.point(op).every(inside));
  const frameAll = () => showInRoofline({ framesAll: true, zoom: null });
  byId("chart-cut").replaceChildren(element(
    "span",
    ops.length < held.length && `The longest ${whole(ops.length)} of ${whole(held.length)} rows are drawn. `,
    outside.length > 0 && [
      `Outside this view: ${counted(outside.length, "dot")}, ${formatShare(sum(outside, (op) => op.share))} of the time. `,
      linkButton("Show all", frameAll),
    ],
  ));
}

// In decades. Each of these dots and every corner of a roof is inside.
function axisRanges(chart, ops, roofs) {
  const corners = roofs.map(({ level, slope }) => [Number.isFinite(slope) ? level / slope : null, level]);
  const points = [...ops.map(chart.point), ...corners];
  return [0, 1].map((axis) => {
    const values = points.map((point) => point[axis]).filter(Boolean).map(Math.log10);
    const [least, most] = [Math.min(...values), Math.max(...values)];
    const margin = Math.max(0.07 * (most - least), 0.35);
    return [least - margin, most + margin * (axis ? 1 : 1.6)];
  });
}

function roofTrace(chart, { group, level, slope }, [least, most]) {
  const [left, right] = [10 ** (least - 3), 10 ** (most + 3)];
  const x = [left, Math.max(level / slope, left), right];
  return {
    mode: "lines",
    x,
    y: x.map((one) => Math.min(slope * one, level)),
    line: { color: colour(chart.colour(group)), width: 1.5 },
    hoverinfo: "skip",
  };
}

// The slope is common to all roofs, so it is drawn over theirs in a neutral colour.
function slopeParts(chart, roofs, [xRange, yRange]) {
  const { level, slope } = roofs[0] ?? {};
  if (!Number.isFinite(slope)) return { traces: [], labels: [] };
  const x = [10 ** (xRange[0] - 3), level / slope];
  const middle = (Math.max(xRange[0], yRange[0] - Math.log10(slope)) + Math.log10(roofs.at(-1).level / slope)) / 2;
  return {
    traces: [{ mode: "lines", x, y: x.map((one) => slope * one), line: { color: colour("muted"), width: 1.8 }, hoverinfo: "skip" }],
    labels: [{ x: middle, y: middle + Math.log10(slope), text: chart.slopeLabel(), showarrow: false, xanchor: "right", yanchor: "bottom", xshift: -6, yshift: 6 }],
  };
}

function drawLegend(chart, ops, roofs) {
  const mark = (symbol, text) => element("li", element("span.mark", symbol), text);
  byId("chart-legend").replaceChildren(
    ...roofs.map(({ group, level }) => element("li", swatch(chart.colour(group)), `${chart.label(group)}, roof ${figure(level)} ${chart.unit}`)),
    ...(Number.isFinite(roofs[0]?.slope) ? [mark("╱", chart.slopeLabel())] : []),
    ...(ops.some((op) => !chart.group(op)) ? [element("li", swatch("series-8"), "no roof known")] : []),
    ...(ops.some((op) => op.limit === "latency") ? [mark("◆", "latency-bound: too small to reach the roof")] : []),
    ...(ops.some((op) => op.flag) ? [mark(element("span.bad", "▲"), "above the roof: see its row")] : []),
  );
}

function drawRoofline() {
  const chart = CHARTS[roofline.name];
  const held = data.ops.filter(chart.holds);
  const singled = (op) => selection?.rows?.size === 1 && selection.rows.has(op.row);
  const ops = held.filter((op, place) => place < (op.flag ? 3 : 1) * MOST_DOTS || singled(op));
  const groups = [...new Set(ops.map(chart.group))].filter(Boolean);
  const roofs = groups.map((group) => ({ group, ...chart.roof(group) })).sort((a, b) => b.level - a.level);
  const ranges = roofline.zoom ?? (ops.length ? axisRanges(chart, framedDots(ops), roofs) : [[0, 3], [0, 3]]);
  const [width, height] = [byId("chart").clientWidth, byId("chart").clientHeight];
  const slope = slopeParts(chart, roofs, ranges);
  const layout = {
    width,
    height,
    xaxis: axisLayout(0, chart.titles[0], ranges[0], Math.max(width - AXIS_ROOM, 1), chart.xLabel),
    yaxis: axisLayout(1, chart.titles[1], ranges[1], Math.max(height - AXIS_ROOM, 1)),
    // On a narrow chart they would cover the dots, and the legend has the same.
    annotations: width < NARROW_CHART ? [] : [...slope.labels, ...roofLabels(chart, roofs, ranges[1])],
    font: { color: colour("muted"), size: 12, family: FONT },
    margin: { l: 50, r: 14, t: 6, b: 42 },
    paper_bgcolor: colour("card"),
    plot_bgcolor: colour("card"),
    showlegend: false,
    hovermode: "closest",
  };
  for (const button of document.querySelectorAll("[data-chart]")) {
    button.setAttribute("aria-pressed", button.dataset.chart === roofline.name);
  }
  drawLegend(chart, ops, roofs);
  noteUnseenDots(chart, held, ops, ranges);
  const traces = [...roofs.map((roof) => roofTrace(chart, roof, ranges[0])), ...slope.traces, dotTrace(chart, ops)];
  return Plotly.react(byId("chart"), traces, layout, { displayModeBar: false, showTips: false, doubleClick: false });
}

function showInRoofline(state) {
  Object.assign(roofline, state);
  return drawRoofline();
}

// Roofs too close to be labelled apart share a label; the legend lists each.
function roofLabels(chart, roofs, [least, most]) {
  const close = [];
  for (const { group, level } of roofs) {
    const [y, last] = [Math.log10(level), close.at(-1)];
    if (last && last.y - y < 0.04 * (most - least)) last.others += 1;
    else close.push({ y, name: plainLabel(chart.label(group)), others: 0 });
  }
  const place = { x: 1, xref: "paper", xanchor: "right", yanchor: "bottom", showarrow: false };
  return close.map(({ y, name, others }) => ({ ...place, y, text: others ? `${name} +${others}` : name }));
}

// Frames the selection, and goes to the other chart when only that one can show it.
function followInRoofline(source) {
  if (source === "roofline" || !selection?.rows) return drawRoofline();
  const shows = (name) => [...selection.rows].some((row) => CHARTS[name].holds(data.ops[row]));
  return showInRoofline({ name: !shows(roofline.name) && shows("bandwidth") ? "bandwidth" : roofline.name, zoom: null });
}

async function startRoofline() {
  const chart = byId("chart");
  document.head.append(element("script", new TextDecoder().decode(await inflate("plotly"))));
  if (!data.ops.some(CHARTS.flops.holds)) roofline.name = "bandwidth";
  const opening = { ...roofline };
  await followInRoofline();
  chart.on("plotly_hover", ({ event, points }) => event && showTooltip(event, opTooltip(data.ops[points[0].customdata])));
  chart.on("plotly_unhover", hideTooltip);
  chart.on("plotly_click", ({ points }) => {
    hideTooltip();
    toggleSelection(`rows=${points[0].customdata}`, { source: "roofline" });
  });
  chart.on("plotly_relayout", () => showInRoofline({ zoom: [chart.layout.xaxis.range, chart.layout.yaxis.range].map((range) => [...range]) }));
  chart.on("plotly_doubleclick", () => showInRoofline({ zoom: null }));
  chart.addEventListener("pointerleave", hideTooltip);
  // Plotly would take a swipe for a zoom. A tap still reaches it, as the mouse events that follow.
  chart.addEventListener("touchstart", (event) => event.stopPropagation(), { capture: true, passive: true });
  for (const button of document.querySelectorAll("[data-chart], #chart-reset")) {
    button.addEventListener("click", () => showInRoofline({ name: button.dataset.chart ?? roofline.name, framesAll: false, zoom: null }));
  }
  selectionListeners.push(followInRoofline);
  views.push({ save: () => ({ ...roofline }), restore: (saved = opening) => showInRoofline(saved) });
  document.addEventListener("rooflight:theme", drawRoofline);
  new ResizeObserver(() => chart.clientWidth !== chart.layout.width && requestAnimationFrame(drawRoofline)).observe(chart);
}
