// The op table: sorted, searched, cut to the selection, and opening to launches.

const PAGE_ROWS = 20;
const PAGE_LAUNCHES = 8;
const CSV_COLUMNS = [
  "name", "family", "shape", "calls", "launches", "gpu_us", "own_calls", "own_us", "flops", "bytes",
  "floor_us", "bound", "efficiency", "basis", "peak", "link", "flag", "note", "reason", "kernel",
];

const opTable = { sort: "Time", descending: true, shown: PAGE_ROWS, opened: new Map() };
const selectedPart = (op) => selection?.parts?.get(op.row);

// A phone shows only the `narrow` ones; an opened row has the rest.
const OP_COLUMNS = [
  { label: "Op", narrow: true, text: true, value: (op) => op.short, cell: nameCell },
  { label: "Family", text: true, value: (op) => op.family, cell: (op) => op.family ?? DASH },
  { label: "Calls", value: (op) => op.calls, cell: (op) => whole(op.calls) },
  { label: "Time", narrow: true, value: (op) => op.gpu_us, cell: (op) => formatUs(op.gpu_us) },
  { label: "Share", value: (op) => op.share, cell: shareCell },
  {
    label: "Selected",
    narrow: true,
    present: () => [...(selection?.parts ?? [])].some(([row, part]) => part.launches < data.ops[row].launches),
    value: (op) => selectedPart(op)?.ns,
    cell: (op) => (selectedPart(op) ? formatNs(selectedPart(op).ns) : DASH),
  },
  { label: "A call", value: (op) => op.gpu_us / op.calls, cell: (op) => formatUs(op.gpu_us / op.calls) },
  { label: "TFLOP/s", value: (op) => op.tflops, cell: (op) => (op.tflops && op.tflops < 0.001 ? "<0.001" : figure(op.tflops)) },
  { label: "GB/s", value: (op) => op.gbps, cell: (op) => (op.gbps && op.gbps < 0.01 ? "<0.01" : figure(op.gbps)) },
  { label: "Bound", text: true, value: (op) => op.limit, cell: (op) => op.limit ?? element("span.muted", { title: op.reason }, "unknown") },
  { label: "Of roof", narrow: true, value: (op) => op.efficiency, cell: (op) => (op.flag ? element("span.bad", { title: op.flag }, `▲ ${ofRoof(op)}`) : ofRoof(op)) },
  { label: "Above floor", value: (op) => op.excess, cell: (op) => formatUs(op.excess) },
];

const shownColumns = () => OP_COLUMNS.filter((column) => column.present?.() ?? true);

function nameCell(op) {
  const state = { type: "button", "aria-expanded": opTable.opened.has(op.row), "data-key": `op-${op.row}` };
  return [element("button", state, op.short), op.detail ? element("span.shape", { title: op.detail }, op.detail) : null];
}

function shareCell(op) {
  const style = `width:${100 * (op.share ?? 0)}%;background:var(--compute)`;
  return [formatShare(op.share), element("span.bar", element("i", { style }))];
}

const searchWords = () => byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);

function matchingRows() {
  const words = searchWords();
  const chosen = byId("only-selected").checked && selection?.rows;
  const matches = (op) => {
    op.searched ??= [
      op.name, op.collective, op.shape, op.family, op.kernel, op.limit, op.reason, op.flag,
      ...op.kernels.map(({ name }) => name), ...op.lines,
    ].join(" ").toLowerCase();
    return words.every((word) => op.searched.includes(word));
  };
  const { value, text } = shownColumns().find((column) => column.label === opTable.sort);
  const sign = opTable.descending ? -1 : 1;
  // What is unknown goes last in either direction.
  const order = (a, b) => (a == null || b == null ? (a == null) - (b == null) : sign * (text ? a.localeCompare(b) : a - b));
  return data.ops.filter((op) => (!chosen || chosen.has(op.row)) && matches(op)).sort((a, b) => order(value(a), value(b)));
}

const cellClasses = ({ text, narrow }) => (text ? "" : ".num") + (narrow ? "" : ".wide-only");

function headerCell(column) {
  const { label, text } = column;
  const sorted = label === opTable.sort;
  const click = () => {
    Object.assign(opTable, { sort: label, descending: sorted ? !opTable.descending : !text });
    drawTable();
  };
  const direction = sorted ? (opTable.descending ? "descending" : "ascending") : null;
  return element(`th${cellClasses(column)}`, { "aria-sort": direction }, element("button", { type: "button", click, "data-key": label }, label));
}

function toggleRow(op) {
  const opening = !opTable.opened.delete(op.row);
  if (opening) opTable.opened.set(op.row, PAGE_LAUNCHES);
  // Within a wider selection, opening a row only looks closer at it.
  if (byId("only-selected").checked && selection?.rows) drawTable();
  else if (opening) select(`rows=${op.row}`, { source: "table" });
  else if (selection?.key === `rows=${op.row}`) select(null, { source: "table" });
  else drawTable();
  const line = byId("op-table").querySelector(`[data-row="${op.row}"]`);
  if (!opening || !line) return;
  line.nextElementSibling.scrollIntoView({ block: "nearest" });
  line.scrollIntoView({ block: "nearest" });
}

function launchRow(at) {
  const { name, start, dur, stream } = data.launches;
  const kernel = data.shortText(name[at]);
  const line = data.text(data.launches.line[at]);
  const show = () => goTo(`launch=${at}`, { source: "table" });
  return element(
    "tr",
    element("td.name", { title: data.text(name[at]) }, kernel),
    element("td.num", formatNs(dur[at])),
    element("td.num", byId("timeline") ? linkButton(formatMoment(start[at]), show) : DASH),
    element("td.num.wide-only", stream[at] < 0 ? DASH : String(stream[at])),
    element("td.num.wide-only", workgroups(at) ?? DASH),
    element("td.name.wide-only", { title: line }, line ? withoutFolders(line) : DASH),
  );
}

function launchList(op) {
  const { row, dur } = data.launches;
  const part = selectedPart(op);
  const all = where(row, (one, at) => one === op.row && (!part || selection.launches[at])).sort((a, b) => dur[b] - dur[a]);
  const shown = all.slice(0, opTable.opened.get(op.row));
  const total = (part ?? op).launches;
  const more = () => {
    opTable.opened.set(op.row, shown.length + 100);
    drawTable();
  };
  const heads = ["Launch", "Time", "Start", data.on_cpu ? "Thread" : "Stream", "Workgroups", "Source line"];
  const head = element("tr", heads.map((label, at) => element(`th${cellClasses({ text: at % 5 === 0, narrow: at < 3 })}`, label)));
  return [
    shown.length > 0 && element("div.scroll", element("table", element("thead", head), element("tbody", shown.map(launchRow)))),
    element(
      "p.note",
      `${whole(shown.length)} of ${counted(total, part ? "selected launch" : "launch", part ? "selected launches" : "launches")}, longest first. `,
      all.length < total && `${whole(all.length)} are in this page. `,
      shown.length < all.length && element("button.link", { type: "button", click: more, "data-key": `more-${op.row}` }, "Show more"),
    ),
  ];
}

function opLines(op, columns) {
  const marked = selection?.rows?.has(op.row) && !byId("only-selected").checked;
  const cells = columns.map((column) => element(`td${cellClasses(column)}`, column.cell(op)));
  const line = element(marked ? "tr.op.selected" : "tr.op", { "data-row": op.row, click: () => toggleRow(op) }, cells);
  if (!opTable.opened.has(op.row)) return [line];
  return [line, element("tr.opened", element("td", { colspan: columns.length }, describeOp(op), launchList(op)))];
}

function drawTable() {
  const table = byId("op-table");
  const focused = table.contains(document.activeElement) && document.activeElement.dataset.key;
  const columns = shownColumns();
  if (!columns.some(({ label }) => label === opTable.sort)) Object.assign(opTable, { sort: "Time", descending: true });
  const rows = matchingRows();
  const shown = rows.slice(0, opTable.shown);
  table.tHead.replaceChildren(element("tr", columns.map(headerCell)));
  table.tBodies[0].replaceChildren(...shown.flatMap((op) => opLines(op, columns)));
  if (focused) table.querySelector(`[data-key="${focused}"]`)?.focus({ preventScroll: true });
  const matching = rows.length < data.ops.length ? `${whole(rows.length)} of ${counted(data.ops.length, "row")}` : counted(rows.length, "row");
  const cut = shown.length < rows.length ? ` The first ${whole(shown.length)} are shown.` : "";
  byId("table-count").textContent = rows.length ? `${matching}, ${formatUs(sum(rows, (op) => op.gpu_us))} in all.${cut}` : "No row matches.";
  byId("more").hidden = !cut;
}

function csvField(value) {
  if (typeof value !== "string") return value ?? "";
  // A spreadsheet would run text that starts like a formula.
  const safe = /^(\s*[=+\-@]|[\t\r])/.test(value) ? `'${value}` : value;
  return `"${safe.replaceAll('"', '""')}"`;
}

function exportCsv() {
  const lines = [CSV_COLUMNS, ...matchingRows().map((op) => CSV_COLUMNS.map((key) => csvField(op[key])))];
  const href = URL.createObjectURL(new Blob(["\ufeff", lines.join("\r\n"), "\r\n"], { type: "text/csv" }));
  element("a", { href, download: "ops.csv" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function startTable() {
  const fromTheTop = () => {
    opTable.shown = PAGE_ROWS;
    drawTable();
  };
  byId("search").addEventListener("input", fromTheTop);
  byId("only-selected").addEventListener("change", fromTheTop);
  byId("export").addEventListener("click", exportCsv);
  byId("more").addEventListener("click", () => {
    opTable.shown += 200;
    drawTable();
  });
  selectionListeners.push((source) => {
    byId("only-selected-label").hidden = !selection?.rows;
    if (source === "table") return drawTable();
    byId("only-selected").checked = Boolean(selection?.rows);
    if (selection?.rows) byId("search").value = "";
    opTable.opened = new Map(selection?.rows?.size === 1 ? [[[...selection.rows][0], PAGE_LAUNCHES]] : []);
    return fromTheTop();
  });
  views.push({
    save: () => ({ search: byId("search").value, shown: opTable.shown }),
    restore({ search = "", shown = PAGE_ROWS } = {}, source = null) {
      if (source === "table") return;
      byId("search").value = search;
      opTable.shown = shown;
      drawTable();
    },
  });
  byId("op-table").removeAttribute("aria-busy");
}
