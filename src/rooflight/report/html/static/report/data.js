// Reads the tables that packing.py wrote.

async function inflate(id) {
  const text = atob(byId(id).textContent);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

function readColumn(planes, { at, length, width, least, rising }) {
  const values = new Float64Array(length).fill(least);
  for (let plane = 0; plane < width; plane++) {
    const weight = 256 ** plane;
    const first = at + plane * length;
    for (let row = 0; row < length; row++) values[row] += weight * planes[first + row];
  }
  if (rising) for (let row = 1; row < length; row++) values[row] += values[row - 1];
  return values;
}

async function loadData() {
  const block = await inflate("data");
  const headerEnd = 4 + new DataView(block.buffer).getUint32(0, true);
  const { facts, strings, short, tables } = JSON.parse(new TextDecoder().decode(block.subarray(4, headerEnd)));
  const planes = block.subarray(headerEnd);
  for (const table of Object.values(tables)) {
    for (const [name, column] of Object.entries(table)) {
      if (!Array.isArray(column)) table[name] = readColumn(planes, column);
    }
  }
  const text = (number) => strings[number] ?? null;
  const shortText = (number) => short[number] ?? text(number);
  if (tables.spans) placeSpans(tables.spans);
  const ops = opRows(tables.ops, text, shortText);
  const { kernels, lines } = tables;
  kernels.row.forEach((row, at) => {
    ops[row].kernels.push({ name: text(kernels.name[at]), launches: kernels.launches[at], ns: kernels.dur_ns[at] });
  });
  lines.row.forEach((row, at) => ops[row].lines.push(text(lines.name[at])));
  return { ...facts, ...tables, text, shortText, ops };
}

function placeSpans(spans) {
  let end = 0;
  spans.start = spans.dur.map((dur, span) => {
    end += spans.hole[span] + dur;
    return end - dur;
  });
}

function opRows(columns, text, shortText) {
  const rows = Array.from(columns.name, (name, row) => {
    const op = { row, short: shortText(name), kernels: [], lines: [] };
    for (const [key, column] of Object.entries(columns)) {
      op[key] = Array.isArray(column) ? column[row] : text(column[row]);
    }
    // Rows without a shape differ in their kernel, or in its template arguments.
    const kernel = shortText(columns.kernel[row]);
    op.detail = op.shape || (kernel !== op.short ? kernel : op.kernel.slice(op.kernel.indexOf(kernel) + kernel.length));
    if (op.collective) [op.short, op.detail] = [op.collective, kernel];
    op.tflops = op.flops && op.gpu_us ? op.flops / op.gpu_us / 1e6 : null;
    op.gbps = op.bytes && op.gpu_us ? op.bytes / op.gpu_us / 1e3 : null;
    op.excess = op.floor_us == null ? null : op.gpu_us - op.floor_us;
    op.limit = op.bound && op.bound.replace("_BOUND", "").toLowerCase();
    return op;
  });
  const total = sum(rows, (op) => op.gpu_us);
  for (const op of rows) op.share = total ? op.gpu_us / total : null;
  return rows;
}

// The places in a column whose value passes the test.
function where(column, test) {
  const found = [];
  for (let at = 0; at < column.length; at++) if (test(column[at], at)) found.push(at);
  return found;
}
