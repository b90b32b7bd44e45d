// The timeline's controls: what is in view, and what a pointer or a key does.

const SHORTEST_VIEW_NS = 200;
const SHORTEST_LISTED_GAP_NS = 1000;
const ITEM_KEYS = { launches: "launch", spans: "gap", calls: "call" };

// `stops` are the selected items as [start, end, item], which Next and Previous visit.
const timeline = { range: [0, 1], layout: null, marks: {}, stops: [], stop: -1, longestFirst: false, waiting: false };

function drawTimeline() {
  timeline.waiting = false;
  const [from, to] = timeline.range;
  const binned = paintLanes(byId("lanes"), timeline.layout, timeline.range, timeline.marks, timeline.stops[timeline.stop]);
  paintOverview(byId("overview"), timeline.range, timeline.stops);
  const place = timeline.stop < 0 ? "" : `${whole(timeline.stop + 1)} of ${whole(timeline.stops.length)} selected${timeline.longestFirst ? ", longest first" : ""}; `;
  byId("timeline-view").textContent = `${place}${formatNs(to - from)} in view${binned ? ", short items binned" : ""}`;
}

function redrawTimeline() {
  if (!timeline.waiting) requestAnimationFrame(drawTimeline);
  timeline.waiting = true;
}

function showRange(from, to, name = "") {
  const [first, last] = data.extent;
  const length = Math.min(Math.max(to - from, SHORTEST_VIEW_NS), last - first);
  const start = clamp((from + to - length) / 2, first, last - length);
  timeline.range = [start, start + length];
  byId("timeline-range").value = name;
  redrawTimeline();
}

function showAround([start, end]) {
  const margin = Math.max(0.6 * (end - start), 20_000);
  showRange(start - margin, end + margin);
}

function showNamed(name) {
  const { edge } = data.steps;
  if (name === "all") showRange(...data.extent, name);
  else showRange(edge[name], edge[Number(name) + 1], name);
}

function zoom(factor, pivot = (timeline.range[0] + timeline.range[1]) / 2) {
  const [from, to] = timeline.range;
  const limited = Math.max(factor, SHORTEST_VIEW_NS / (to - from));
  showRange(pivot - (pivot - from) * limited, pivot + (to - pivot) * limited);
}

function pan(share) {
  const [from, to] = timeline.range;
  showRange(from + share * (to - from), to + share * (to - from));
}

function visitStop(direction) {
  const { stops, stop, range } = timeline;
  if (!stops.length) return;
  const first = timeline.longestFirst ? 0 : Math.max(stops.findIndex(([start]) => start >= range[0]), 0);
  timeline.stop = stop < 0 ? first : (stop + direction + stops.length) % stops.length;
  const [from, to, item] = stops[timeline.stop];
  showAround([from, to]);
  inspect(item ? describe(item) : describeStretch(from, to));
  revealInspector(byId("go-next"));
}

function inspect(parts) {
  byId("inspector").hidden = !parts.length;
  byId("inspector").replaceChildren(...parts);
}

// The item under the pointer, or the nearest within a few pixels.
function itemAt({ offsetX: x, offsetY: y }) {
  const scale = timeScale(byId("lanes"), timeline.range);
  const track = timeline.layout.tracks.find(({ top, height }) => y >= top - 1 && y <= top + height + 1);
  if (!track || x < scale.left) return null;
  const [time, slack] = [scale.time(x), 2 * scale.perPixel];
  const nearest = (lane) => {
    let best = null;
    eachInRange(lane, time - slack, time + slack, (at, start, end) => {
      const distance = Math.max(start - time, time - end, 0);
      if (!best || distance <= best.distance) best = { table: lane.table, at, distance, start, end };
    });
    return best;
  };
  // An empty place in a stream stands for the gap that its device is in.
  const gap = () => nearest(timeline.layout.tracks.findLast((one) => one.table === "spans" && one.top < track.top));
  if (track.table !== "launches") return nearest(track);
  return nearest(track) ?? [gap()].find((one) => one && data.spans.cause[one.at] >= data.first_idle_cause) ?? null;
}

function itemTooltip({ table, at }) {
  const op = table === "launches" && data.ops[data.launches.row[at]];
  return [
    table === "code" ? data.text(data.code.name[at]) : itemName(table, at),
    stretch(data[table], at),
    op && op.shape && `${op.short} ${op.shape}`,
    data.text(data[table].line?.[at]),
  ];
}

// Calls `dragged(from, to)` with x positions while the pointer drags, or `clicked` if it did not.
function onDrag(canvas, { started = () => {}, dragged, clicked }) {
  let drag = null;
  canvas.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    drag = { x: event.offsetX, moved: false };
    canvas.setPointerCapture(event.pointerId);
    started();
  });
  canvas.addEventListener("pointermove", (event) => {
    if (!drag) return;
    drag.moved ||= Math.abs(event.offsetX - drag.x) > 3;
    if (drag.moved) dragged(drag.x, event.offsetX);
  });
  canvas.addEventListener("pointerup", (event) => {
    if (drag && !drag.moved) clicked(event);
    drag = null;
  });
  canvas.addEventListener("pointercancel", () => (drag = null));
}

function wireLanes(canvas) {
  let grabbed;
  onDrag(canvas, {
    started: () => (grabbed = timeScale(canvas, timeline.range)),
    dragged: (from, to) => showRange(...[grabbed.from, grabbed.to].map((time) => time + (from - to) * grabbed.perPixel)),
    clicked: (event) => {
      const item = itemAt(event);
      if (!item || !ITEM_KEYS[item.table]) return;
      select(`${ITEM_KEYS[item.table]}=${item.at}`, { source: "timeline" });
      revealInspector();
    },
  });
  const timeAt = (event) => timeScale(canvas, timeline.range).time(event.offsetX);
  canvas.addEventListener("pointermove", (event) => {
    const item = event.buttons ? null : itemAt(event);
    canvas.style.cursor = item && ITEM_KEYS[item.table] ? "pointer" : "";
    showTooltip(event, item ? itemTooltip(item) : memoryTooltip(event));
  });
  canvas.addEventListener("pointerleave", hideTooltip);
  canvas.addEventListener("dblclick", (event) => zoom(0.25, timeAt(event)));
  canvas.addEventListener("wheel", (event) => {
    const sideways = Math.abs(event.deltaX) > Math.abs(event.deltaY);
    if (event.ctrlKey || event.metaKey) zoom(Math.exp(clamp(event.deltaY, -50, 50) / 100), timeAt(event));
    else if (sideways) pan(event.deltaX / canvas.clientWidth);
    else return;
    event.preventDefault();
  }, { passive: false });
  canvas.addEventListener("keydown", (event) => {
    const action = {
      arrowleft: () => pan(-0.2), arrowright: () => pan(0.2),
      "+": () => zoom(0.5), "=": () => zoom(0.5), "-": () => zoom(2), 0: () => showNamed("all"),
      n: () => visitStop(1), p: () => visitStop(-1),
    }[event.key.toLowerCase()];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  });
}

function wireOverview(canvas) {
  const timeAt = (x) => timeScale(canvas, data.extent).time(x);
  onDrag(canvas, {
    dragged: (from, to) => showRange(timeAt(Math.min(from, to)), timeAt(Math.max(from, to))),
    clicked: ({ offsetX }) => {
      const half = (timeline.range[1] - timeline.range[0]) / 2;
      showRange(timeAt(offsetX) - half, timeAt(offsetX) + half);
    },
  });
}

function maskOf(table, items) {
  const marks = new Uint8Array(data[table].start.length);
  for (const at of items) marks[at] = 1;
  return marks;
}

function stopsOfSelection(chosenLaunches) {
  const { focus, stretches, spans, calls } = selection ?? {};
  if (stretches) return Array.from(stretches.start, (start, at) => [start, start + stretches.dur[at], null]);
  const [table, items] = focus ? [focus.table, [focus.at]] : calls ? ["calls", calls] : spans ? ["spans", spans] : ["launches", chosenLaunches];
  const { start, dur } = data[table];
  return items.map((at) => [start[at], start[at] + dur[at], { table, at }]).sort((a, b) => a[0] - b[0]);
}

function followSelection(source) {
  const { focus, range, launches, stretches, spans, calls } = selection ?? {};
  const chosen = launches ? where(launches, Boolean) : [];
  timeline.stops = stopsOfSelection(chosen);
  // Most idle stretches are slivers, which would bury the few that matter.
  timeline.longestFirst = Boolean(stretches || (spans && !chosen.length && !calls));
  if (timeline.longestFirst) timeline.stops.sort((a, b) => b[1] - b[0] - (a[1] - a[0]));
  timeline.stop = -1;
  // One item is outlined instead, so that its surroundings stay readable.
  timeline.marks = stretches ? { stretches } : focus || !launches ? {} : {
    launches,
    spans: spans && maskOf("spans", spans),
    calls: maskOf("calls", calls ?? chosen.map((at) => data.launches.call[at])),
  };
  byId("go-next").disabled = byId("go-previous").disabled = !timeline.stops.length;
  inspect(focus ? describe(focus) : calls ? describeCall(calls[0]) : []);
  const inView = timeline.stops.some(([from, to]) => to >= timeline.range[0] && from <= timeline.range[1]);
  if (range) showNamed(selection.key.split("=")[1]);
  else if (source !== "timeline" && timeline.stops.length && (focus || !inView)) showAround(timeline.stops[0]);
  redrawTimeline();
}

function listLongestGaps() {
  const { cause, start, dur } = data.spans;
  const idle = where(cause, (kind, at) => kind >= data.first_idle_cause && dur[at] >= SHORTEST_LISTED_GAP_NS);
  const gaps = [];
  for (const at of idle.sort((a, b) => dur[b] - dur[a])) {
    // A stall of the host is a gap on each of its GPUs, and is listed once.
    const isListed = gaps.some((gap) => start[gap] < start[at] + dur[at] && start[at] < start[gap] + dur[gap]);
    if (!isListed && gaps.push(at) === 5) break;
  }
  const buttons = gaps.map((at) => {
    const { key, gap_label } = data.causes[cause[at]];
    const attributes = { type: "button", "data-select": `gap=${at}`, "aria-pressed": false };
    return element("button", attributes, swatch(key), `${formatNs(dur[at])} `, element("span.muted", gap_label));
  });
  if (gaps.length) byId("longest-gaps").append(element("span.note", "Longest gaps"), ...buttons);
}

function startTimeline() {
  timeline.layout = buildTracks();
  const { number, edge } = data.steps;
  const parts = number.length > 1 ? where(number, (_, part) => edge[part + 1] > data.excerpt[0] && edge[part] < data.excerpt[1]) : [];
  const ranges = byId("timeline-range");
  ranges.append(element("option", { value: "", hidden: "" }, "Zoomed"), element("option", { value: "all" }, "Everything"));
  for (const part of parts) {
    ranges.append(element("option", { value: part }, `Step ${number[part]}${part === data.typical_step ? " (typical)" : ""}`));
  }
  ranges.addEventListener("change", () => showNamed(ranges.value));
  const actions = { "zoom-in": () => zoom(0.5), "zoom-out": () => zoom(2), "go-next": () => visitStop(1), "go-previous": () => visitStop(-1) };
  for (const [id, action] of Object.entries(actions)) byId(id).addEventListener("click", action);
  wireLanes(byId("lanes"));
  wireOverview(byId("overview"));
  listLongestGaps();
  selectionListeners.push(followSelection);
  document.addEventListener("rooflight:theme", drawTimeline);
  new ResizeObserver(redrawTimeline).observe(byId("timeline"));
  const opening = parts.length ? data.typical_step : "all";
  views.push({
    save: () => [...timeline.range, ranges.value],
    restore: (saved) => (saved ? showRange(...saved) : showNamed(opening)),
  });
  showNamed(opening);
}
