// The one selection. Its key is the URL's fragment: finding=1, cause=idle_launch, rows=3,7,
// launch=12, gap=40, call=7, site=0 (a blocking call), step=2, stage=forward or module=3.
//
// A selection has a label and a summary, and may have: rows (a Set), parts (row to the launches
// and time selected in it), launches (a mask), spans and calls (lists), stretches (of time, as
// start and dur), focus (one item), range.

let selection = null;
const selectionListeners = [];
// Each has `save()`, and `restore(saved)`, which goes to how the page opens when given nothing.
const views = [];
let viewsBefore = new Map();

const launchSummary = (rows, launches, ns) =>
  `${counted(launches, "launch", "launches")} in ${counted(rows, "row")}, ${formatNs(ns)}`;

function groupSelection(key) {
  if (!Object.hasOwn(data.groups, key)) return null;
  const { row, launches, ns } = data[key];
  const parts = new Map(Array.from(row, (one, at) => [one, { launches: launches[at], ns: ns[at] }]));
  const [{ label, note, stretch_count: count }, stretches] = [data.groups[key], data[`stretches of ${key}`]];
  const ofLaunches = (row.length > 0 || !note) && !stretches && launchSummary(row.length, sum(launches, Number), sum(ns, Number));
  const cut = stretches?.start.length < count && `${whole(stretches.start.length)} of them are in this page`;
  return {
    label,
    summary: [ofLaunches, note, cut].filter(Boolean).join("; "),
    stretches,
    launches: data.members[key],
    ...(row.length && { rows: new Set(row), parts }),
  };
}

function causeSelection(name, key) {
  const group = groupSelection(key);
  const cause = data.causes.findIndex((entry) => entry.key === name);
  return group && { ...group, spans: where(data.spans.cause, (other) => other === cause) };
}

// Rows past the table's end were summed into its last one.
function parseRows(list) {
  if (!/^\d+(,\d+)*$/.test(list)) return [];
  const last = data.ops.length - 1;
  const rows = list.split(",").map(Number).filter((row) => row < data.all_rows);
  return rows.map((row) => Math.min(row, last));
}

function rowsSelection(list) {
  const rows = new Set(parseRows(list));
  const ops = [...rows].map((row) => data.ops[row]);
  if (!ops.length) return null;
  return {
    label: ops.length === 1 ? `${ops[0].short} ${ops[0].detail ?? ""}` : counted(ops.length, "row"),
    summary: launchSummary(ops.length, sum(ops, (op) => op.launches), 1000 * sum(ops, (op) => op.gpu_us)),
    rows,
    launches: data.launches.row.map((row) => rows.has(row)),
  };
}

function launchSelection(at) {
  const { name, row, dur, call } = data.launches;
  return {
    label: data.shortText(name[at]),
    summary: `One launch, ${formatNs(dur[at])}`,
    launches: row.map((_, other) => other === at),
    calls: call[at] < 0 ? [] : [call[at]],
    ...(row[at] >= 0 && { rows: new Set([row[at]]) }),
  };
}

function gapSelection(at) {
  const { cause, dur, call } = data.spans;
  return {
    label: sentence(data.causes[cause[at]].label),
    summary: `One stretch of ${formatNs(dur[at])}`,
    spans: [at],
    calls: call[at] < 0 ? [] : [call[at]],
  };
}

// The calls, with the launches that they made and the gaps that are put down to them.
function callsSelection(calls) {
  if (!calls.length) return null;
  const chosen = new Set(calls);
  const launches = data.launches.call.map((call) => chosen.has(call));
  const rows = new Set(data.launches.row.filter((row, at) => launches[at] && row >= 0));
  return {
    label: data.text(data.calls.name[calls[0]]),
    summary: `${counted(calls.length, "call")} in the timeline, ${formatNs(sum(calls, (at) => data.calls.dur[at]))} on the host`,
    calls,
    launches,
    spans: data.spans && where(data.spans.call, (call) => chosen.has(call)),
    ...(rows.size && { rows }),
  };
}

function stepSelection(part) {
  const range = [data.steps.edge[part], data.steps.edge[part + 1]];
  return { label: `Step ${data.steps.number[part]}`, summary: formatNs(range[1] - range[0]), range };
}

function resolveSelection(key) {
  const [, kind, value] = /^([a-z]+)=(.+)$/.exec(key) ?? [];
  const at = /^\d+$/.test(value) ? Number(value) : Infinity;
  const one = (table, select) =>
    at < (data[table]?.start.length ?? 0) ? { ...select(at), focus: { table, at } } : null;
  switch (kind) {
    case "finding": case "stage": return groupSelection(key);
    case "module": return moduleSelection(at);
    case "cause": return causeSelection(value, key);
    case "rows": return rowsSelection(value);
    case "launch": return one("launches", launchSelection);
    case "gap": return one("spans", gapSelection);
    case "call": return one("calls", (call) => callsSelection([call]));
    case "site": return callsSelection(where(data.calls.site, (site) => site === at));
    case "step": return at < data.steps.number.length ? stepSelection(at) : null;
    default: return null;
  }
}

// `source` names the view that asks, which should then stay where it is.
function select(key, { source = null, label = null } = {}) {
  const [previous, found] = [selection, key ? resolveSelection(key) : null];
  if (found && !previous) viewsBefore = new Map(views.map((view) => [view, view.save()]));
  selection = found && { ...found, key, label: label ?? found.label };
  if (source !== "address" && location.hash.slice(1) !== (selection?.key ?? "")) {
    history.pushState({ visited: true }, "", `#${selection?.key ?? ""}`);
  }
  showSelection();
  selectionListeners.forEach((listener) => listener(source));
  if (previous && !found) views.forEach((view) => view.restore(viewsBefore.get(view), source));
  const detail = { rows: selection?.rows ?? null };
  document.dispatchEvent(new CustomEvent("rooflight:selection", { detail }));
}

// Selects, and takes the reader to the result.
function goTo(key, options) {
  select(key, options);
  if (selection) revealSelection();
}

// With nothing selected, it puts every view back to how the page opens.
function clearSelection() {
  if (!selection) return views.forEach((view) => view.restore());
  const wasInSight = departure && isOnScreen(departure.section);
  select(null);
  return leaveSelection(wasInSight);
}

function toggleSelection(key, options) {
  if (selection?.key === key) select(null, options);
  else goTo(key, options);
}

const keyOf = (node) => node.dataset.select ?? `rows=${node.dataset.rows.replaceAll(" ", "")}`;

function showSelection() {
  byId("selection").hidden = !selection;
  byId("selection-text").replaceChildren(
    ...(selection ? [element("b", selection.label), element("span.muted", selection.summary)] : []),
  );
  for (const node of document.querySelectorAll("[data-select]")) {
    const chosen = node.dataset.select === selection?.key;
    if (node.hasAttribute("aria-pressed")) node.setAttribute("aria-pressed", chosen);
    else node.classList.toggle("selected", chosen);
  }
  for (const node of document.querySelectorAll("[data-rows]")) {
    const rows = selection?.rows;
    const chosen = Boolean(rows) && parseRows(node.dataset.rows.replaceAll(" ", "")).some((row) => rows.has(row));
    node.classList.toggle("selected", chosen);
    node.classList.toggle("dimmed", Boolean(rows) && !chosen);
  }
}

function makeSelectable() {
  for (const row of document.querySelectorAll("#budget [data-cause]")) {
    row.dataset.select = `cause=${row.dataset.cause}`;
  }
  for (const row of document.querySelectorAll("[data-reason]")) {
    row.dataset.rows = where(data.ops, (op) => op.reason === row.dataset.reason).join();
    row.dataset.label = sentence(row.dataset.reason);
  }
  for (const node of document.querySelectorAll('[data-rows=""]')) delete node.dataset.rows;
  for (const node of document.querySelectorAll("[data-select], [data-rows]")) {
    if (!node.hasAttribute("tabindex")) node.setAttribute("tabindex", 0);
  }
}

function onPageClick(event) {
  const node = event.target.closest("[data-select], [data-rows]");
  if (node && !event.target.closest("a")) toggleSelection(keyOf(node), { label: node.dataset.label });
}

function onPageKey(event) {
  const { key, target } = event;
  // In the search box, Escape first empties the box.
  const isTyping = target.matches("input[type=search]") && (key !== "Escape" || target.value);
  if (event.ctrlKey || event.metaKey || event.altKey || isTyping || target.matches("select")) return;
  if (key === "Escape") clearSelection();
  else if (key === "/") revealSection(byId("ops"), byId("search"));
  else if ((key === "Enter" || key === " ") && target.matches(":is([data-select], [data-rows]):not(button, summary)")) {
    toggleSelection(keyOf(target), { label: target.dataset.label });
  } else return;
  event.preventDefault();
}

// The browser itself scrolls to where Back and Forward lead.
function followAddress(isNew) {
  const key = location.hash.slice(1).replace(/%2C/gi, ",").replace(/%3D/gi, "=");
  select(key, { source: "address" });
  const finding = selection && byId(selection.key.replace("=", "-"));
  if (finding) finding.querySelector("details").open = true;
  if (!isNew) return;
  history.replaceState({ visited: true }, "");
  if (finding) revealSection(finding, finding.querySelector("summary"));
  else if (selection) revealSelection();
  else byId(key)?.scrollIntoView();
  departure = null;
}

function startSelection() {
  makeSelectable();
  document.addEventListener("click", onPageClick);
  document.addEventListener("keydown", onPageKey);
  byId("selection-clear").addEventListener("click", clearSelection);
  addEventListener("hashchange", () => followAddress(!history.state?.visited));
  followAddress(true);
}
