// Painting the timeline. Items too narrow to see are binned: a pixel shows how much of it they fill.

const DIMMED = 0.22;
const NARROWEST_ITEM = 3;
const WIDEST_LETTER = 6.5;

function preparedCanvas(canvas, height) {
  const [width, ratio] = [canvas.clientWidth, devicePixelRatio];
  canvas.style.height = `${height}px`;
  Object.assign(canvas, { width: Math.round(width * ratio), height: Math.round(height * ratio) });
  const pen = canvas.getContext("2d");
  pen.scale(ratio, ratio);
  pen.textBaseline = "middle";
  return pen;
}

// Where a range of time lies on a canvas, right of the lanes' labels.
function timeScale(canvas, [from, to]) {
  const left = canvas.clientWidth < 600 ? 84 : 108;
  const width = Math.max(canvas.clientWidth - left, 1);
  const perPixel = Math.max(to - from, 1) / width;
  return { from, to, left, width, perPixel, x: (time) => left + (time - from) / perPixel, time: (x) => from + (x - left) * perPixel };
}

function fill(pen, name, alpha, x, y, width, height) {
  pen.globalAlpha = alpha;
  pen.fillStyle = colour(name);
  pen.fillRect(x, y, width, height);
  pen.globalAlpha = 1;
}

function write(pen, text, x, y, { name = "muted", weight = 400, room = Infinity } = {}) {
  pen.font = `${weight} 11.5px ${FONT}`;
  pen.fillStyle = name.startsWith("#") ? name : colour(name);
  const fitting = clip(text, Math.floor(room / 4));
  const width = pen.measureText(fitting).width;
  pen.fillText(width <= room ? fitting : clip(fitting, Math.max(Math.floor((fitting.length * room) / width) - 1, 1)), x, y);
}

function paintRuler(pen, scale, height) {
  const wanted = 110 * scale.perPixel;
  const power = 10 ** Math.floor(Math.log10(wanted));
  const tick = power * [1, 2, 5, 10].find((factor) => factor * power >= wanted * 0.8);
  for (let count = Math.ceil(scale.from / tick); count * tick <= scale.to; count++) {
    const x = Math.round(scale.x(count * tick));
    fill(pen, "line", 1, x, 6, 1, height);
    const label = count ? formatMoment(count * tick, tick) : "0";
    if (x + 4 + WIDEST_LETTER * label.length < scale.left + scale.width) write(pen, label, x + 4, 13);
  }
}

function paintStepEdges(pen, scale, height) {
  const { edge, number } = data.steps;
  if (number.length < 2) return;
  number.forEach((step, part) => {
    const [x, next] = [scale.x(edge[part]), scale.x(edge[part + 1])];
    if (next < scale.left || x > scale.left + scale.width || next - x < 12) return;
    fill(pen, "muted", 0.8, Math.round(x), RULER_HEIGHT, 1, height);
    const left = Math.max(x, scale.left) + 4;
    if (next - left > 56) write(pen, `step ${step}`, left, RULER_HEIGHT + 11, { name: "text" });
  });
}

// Lettering that can be read on this colour.
function inkOn(name) {
  const [red, green, blue] = colour(name).match(/[\d.]+/g).map(Number);
  return 0.3 * red + 0.59 * green + 0.11 * blue > 135 ? "#14171b" : "#ffffff";
}

function paintItem(pen, track, at, left, right, lit) {
  const name = track.colour(at);
  const alpha = track.pale ? 0.3 : lit ? 1 : DIMMED;
  fill(pen, name, alpha, left, track.top, right - left - (track.stacked ? 0 : 0.6), track.height);
  if (right - left < 36) return;
  const ink = alpha < 1 ? (track.pale ? "text" : "muted") : inkOn(name);
  write(pen, itemName(track.table, at), left + 4, track.top + track.height / 2 + 0.5, { name: ink, room: right - left - 8 });
}

// `bins` lists {name, lit, filled}, where filled[pixel] runs from 0 to 1.
function paintStacked(pen, bins, left, top, height) {
  const stacked = new Float32Array(bins[0]?.filled.length ?? 0);
  for (const { name, lit, filled } of bins) {
    filled.forEach((share, pixel) => {
      if (!share) return;
      stacked[pixel] += share;
      fill(pen, name, lit ? 1 : DIMMED, left + pixel, top + height * (1 - stacked[pixel]), 1, height * share);
    });
  }
}

function paintShaded(pen, bins, left, { top, height, pale }, selecting) {
  for (const { name, lit, filled } of bins.sort((a, b) => a.lit - b.lit)) {
    const [least, most] = pale ? [0.1, 0.35] : !lit ? [0.08, DIMMED] : selecting ? [0.75, 1] : [0.25, 1];
    filled.forEach((share, pixel) => {
      if (share) fill(pen, name, least + (most - least) * Math.min(share, 1), left + pixel, top, 1, height);
    });
  }
}

// Returns whether anything was binned. `marks` is a mask of the selected items, or undefined.
function paintTrack(pen, scale, track, marks) {
  const bins = [new Map(), new Map()];
  const width = Math.ceil(scale.width);
  eachInRange(track, scale.from, scale.to, (at, start, end) => {
    const left = Math.max((start - scale.from) / scale.perPixel, 0);
    const right = Math.min((end - scale.from) / scale.perPixel, width);
    const lit = !marks || marks[at] ? 1 : 0;
    if (right - left >= NARROWEST_ITEM) return paintItem(pen, track, at, scale.left + left, scale.left + right, lit);
    const name = track.colour(at);
    if (!bins[lit].has(name)) bins[lit].set(name, { name, lit, filled: new Float32Array(width) });
    const { filled } = bins[lit].get(name);
    for (let pixel = Math.floor(left); pixel <= right && pixel < width; pixel++) {
      filled[pixel] += Math.max(Math.min(right, pixel + 1) - Math.max(left, pixel), 1e-6);
    }
  });
  const found = [...bins[0].values(), ...bins[1].values()];
  const rank = (bin) => data.causes.findIndex(({ key }) => key === bin.name);
  if (track.stacked) paintStacked(pen, found.sort((a, b) => rank(a) - rank(b)), scale.left, track.top, track.height);
  else paintShaded(pen, found, scale.left, track, Boolean(marks));
  return found.length > 0;
}

// Carries each visible gap's colour down through its device's streams.
function paintGapBands(pen, scale, tracks, marks) {
  tracks.forEach((track, place) => {
    if (track.table !== "spans") return;
    let last = place;
    while (tracks[last + 1]?.table === "launches") last += 1;
    const [top, bottom] = [track.top + track.height, tracks[last].top + tracks[last].height];
    eachInRange(track, scale.from, scale.to, (at, start, end) => {
      if (data.spans.cause[at] < data.first_idle_cause || end - start < scale.perPixel) return;
      const [left, right] = [scale.x(Math.max(start, scale.from)), scale.x(Math.min(end, scale.to))];
      fill(pen, track.colour(at), !marks || marks[at] ? 0.22 : 0.06, left, top, right - left, bottom - top);
    });
  });
}

// Outlines the one selected item, and ties it to the call behind it.
function paintFocus(pen, scale, tracks, { table, at }) {
  const outline = (name, item) => {
    const track = tracks.find((one) => one.table === name && one.items.includes(item));
    if (!track) return null;
    const { start, dur } = data[name];
    const [left, right] = [start[item], start[item] + dur[item]].map((time) => clamp(scale.x(time), -1e4, 1e4));
    pen.strokeRect(left - 0.5, track.top - 0.5, Math.max(right - left, 1) + 1, track.height + 1);
    return { left, track };
  };
  Object.assign(pen, { strokeStyle: colour("text"), lineWidth: 1.5 });
  const item = outline(table, at);
  const call = table !== "calls" && outline("calls", data[table].call[at]);
  if (!item || !call || table !== "launches") return;
  pen.lineWidth = 1;
  pen.beginPath();
  pen.moveTo(call.left, call.track.top + call.track.height);
  pen.lineTo(item.left, item.track.top);
  pen.stroke();
}

// Fades each pixel that no stretch touches.
function paintAroundStretches(pen, scale, { start, dur }, height) {
  const touched = new Uint8Array(Math.ceil(scale.width));
  start.forEach((time, at) => {
    const [left, right] = [time, time + dur[at]].map((edge) => (edge - scale.from) / scale.perPixel);
    if (right > 0) touched.fill(1, Math.max(Math.floor(left), 0), Math.ceil(right));
  });
  for (let from = touched.indexOf(0); from >= 0; ) {
    const next = touched.indexOf(1, from);
    const to = next < 0 ? touched.length : next;
    fill(pen, "card", 1 - DIMMED, scale.left + from, RULER_HEIGHT, to - from, height);
    from = touched.indexOf(0, to);
  }
}

function outlineStretch(pen, scale, [from, to], height) {
  const [left, right] = [from, to].map((time) => clamp(scale.x(time), -1e4, 1e4));
  Object.assign(pen, { strokeStyle: colour("text"), lineWidth: 1.5 });
  pen.strokeRect(left, RULER_HEIGHT + 1, Math.max(right - left, 1), height - RULER_HEIGHT - 2);
}

function paintMissing(pen, scale, height) {
  for (const [from, to] of [[data.extent[0], data.excerpt[0]], [data.excerpt[1], data.extent[1]]]) {
    const [left, right] = [scale.x(Math.max(from, scale.from)), scale.x(Math.min(to, scale.to))];
    if (right <= left) continue;
    fill(pen, "well", 0.92, left, RULER_HEIGHT, right - left, height);
    if (right - left > 60) write(pen, "Not in this page launch by launch; the strip above covers it", left + 10, height / 2, { room: right - left - 20 });
  }
}

// `stop` is the selected item that Next or Previous went to, if any.
function paintLanes(canvas, { tracks, height }, range, marks, stop) {
  const [pen, scale] = [preparedCanvas(canvas, height), timeScale(canvas, range)];
  for (const track of tracks) {
    if (track.heading) write(pen, track.heading, 0, track.top - 11, { name: "text", weight: 600 });
    write(pen, track.label, 0, track.top + track.height / 2, { room: scale.left - 6 });
  }
  pen.beginPath();
  pen.rect(scale.left, 0, scale.width, height);
  pen.clip();
  paintRuler(pen, scale, height);
  paintGapBands(pen, scale, tracks, marks.spans);
  const binned = tracks.map((track) => paintTrack(pen, scale, track, marks[track.table]));
  paintMissing(pen, scale, height);
  if (data.memory) paintMemory(pen, scale, tracks.at(-1));
  if (marks.stretches) paintAroundStretches(pen, scale, marks.stretches, height);
  paintStepEdges(pen, scale, height);
  const focus = selection?.focus ?? stop?.[2];
  if (focus) paintFocus(pen, scale, tracks, focus);
  else if (stop) outlineStretch(pen, scale, stop, height);
  return binned.includes(true);
}

function overviewBins(scale) {
  const width = Math.ceil(scale.width);
  const count = data.overview.compute.length;
  const bins = data.causes.map(({ key }) => ({ name: key, lit: true, filled: new Float32Array(width) }));
  const binAt = (pixel) => clamp((count * scale.time(scale.left + pixel)) / data.window, 0, count);
  for (let pixel = 0; pixel < width; pixel++) {
    for (let bin = Math.floor(binAt(pixel)); bin < binAt(pixel + 1); bin++) {
      for (const { name, filled } of bins) filled[pixel] += data.overview[name][bin];
    }
    const total = sum(bins, ({ filled }) => filled[pixel]);
    if (total) for (const { filled } of bins) filled[pixel] /= total;
  }
  return bins;
}

function paintOverview(canvas, range, stops) {
  const [pen, scale] = [preparedCanvas(canvas, 34), timeScale(canvas, data.extent)];
  write(pen, "Overview", 0, 14, { name: "text", weight: 600 });
  fill(pen, "well", 1, scale.left, 3, scale.width, 22);
  paintStacked(pen, overviewBins(scale), scale.left, 3, 22);
  const [left, right] = range.map(scale.x);
  fill(pen, "card", 0.62, scale.left, 3, Math.max(left - scale.left, 0), 22);
  fill(pen, "card", 0.62, right, 3, scale.width, 22);
  Object.assign(pen, { strokeStyle: colour("muted"), lineWidth: 1 });
  pen.strokeRect(left + 0.5, 1.5, Math.max(right - left - 1, 1), 25);
  const widths = new Map();
  for (const [start, end] of stops) {
    const x = Math.round(scale.x(start));
    widths.set(x, Math.max((end - start) / scale.perPixel, widths.get(x) ?? 1));
  }
  for (const [x, width] of widths) fill(pen, "text", 0.8, x, 29, width, 5);
}
