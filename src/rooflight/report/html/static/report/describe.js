// What the page says about one op, launch, call or gap.

const MOST_LISTED = 6;
const BASIS_MARKS = { estimated: "≈", "upper bound": "≤" };
const LINK_NAMES = { memory: "memory", host: "the host link", peer: "the links to other GPUs" };

const peakName = (peak) => peak.replace("_", " ");
const ofRoof = (op) => (op.efficiency == null ? DASH : (BASIS_MARKS[op.basis] ?? "") + formatShare(op.efficiency));
const findingsOf = (row) =>
  Object.keys(data.groups).filter((key) => key.startsWith("finding=") && data[key].row.includes(row));
const selectLink = (text, key) => linkButton(text, () => goTo(key));
const stretch = (table, at) => `${formatNs(table.dur[at])}, from ${formatMoment(table.start[at])}`;

function opTooltip(op) {
  const rates = [op.tflops && `${figure(op.tflops)} TFLOP/s`, op.gbps && `${figure(op.gbps)} GB/s`];
  return [
    op.short,
    op.shape,
    `${formatUs(op.gpu_us)} in ${counted(op.calls, "call")}, ${formatShare(op.share)} of all`,
    rates.filter(Boolean).join(", "),
    op.limit ? `${ofRoof(op)} of its roof, ${op.limit}-bound` : op.reason,
    op.flag && sentence(op.flag),
    ...findingsOf(op.row).map((key) => data.groups[key].label),
  ];
}

// The times of one call of which the floor is the largest.
function floorTerms(op) {
  const { tflops, gbps, latency_us: latency } = data.roofs;
  const [flops, bytes] = [op.flops / op.calls, op.bytes / op.calls];
  const [peak, bandwidth] = [tflops[op.peak], gbps[op.link]];
  return [
    peak && `Compute: ${formatFlops(flops)} ÷ ${figure(peak)} TFLOP/s (${peakName(op.peak)}) = ${formatUs(flops / peak / 1e6)}`,
    bandwidth && `Data: ${formatBytes(bytes)} ÷ ${figure(bandwidth)} GB/s (${LINK_NAMES[op.link]}) = ${formatUs(bytes / bandwidth / 1e3)}`,
    latency && `Latency: ${formatUs(latency)}`,
  ].filter(Boolean);
}

// What the search found comes first, so that it is never among those left out.
function listed(items, line) {
  const words = searchWords();
  const isFound = (item) => words.some((word) => (item.name ?? item).toLowerCase().includes(word));
  const shown = items.toSorted((a, b) => isFound(b) - isFound(a)).slice(0, MOST_LISTED).map(line);
  return items.length > shown.length ? [...shown, element("div.muted", `and ${whole(items.length - shown.length)} more`)] : shown;
}

const kernelLine = ({ name, launches, ns }) =>
  element("div", code(name), element("span.muted", ` ${formatNs(ns)} in ${counted(launches, "launch", "launches")}`));

function describeOp(op) {
  const rated = op.floor_us != null;
  const flops = op.flops == null ? "unknown FLOPs" : formatFlops(op.flops / op.calls);
  return pairs([
    ["Op", op.name !== op.kernel && code(op.name)],
    ["Shape", code(op.shape)],
    op.kernels.length > 1 ? ["Kernels", listed(op.kernels, kernelLine)] : ["Kernel", code(op.kernel)],
    ["Called from", listed(op.lines, (line) => element("div", code(line)))],
    ["Time", `${formatUs(op.gpu_us)} in ${counted(op.calls, "call")}${op.limit ? `, ${op.limit}-bound` : ""}`],
    ["In the steps", op.own_calls < op.calls && `${whole(op.own_calls)} of its ${counted(op.calls, "call")}, ${formatUs(op.own_us)}; the rest were launched outside them`],
    ["Work a call", op.bytes != null && `${flops}, ${formatBytes(op.bytes / op.calls)} (${op.basis})`],
    ["Floor a call", rated && [
      `${formatUs(op.floor_us / op.calls)}, against ${formatUs(op.gpu_us / op.calls)} measured`,
      ...floorTerms(op).map((term) => element("div.muted", term)),
    ]],
    ["No floor", op.reason && sentence(op.reason)],
    ["Assumes", op.note && sentence(op.note)],
    ["Flag", op.flag && element("span.bad", sentence(op.flag))],
    ["Findings", findingsOf(op.row).map((key) => element("div", selectLink(data.groups[key].label, key)))],
  ]);
}

function callPairs(at, label) {
  if (at < 0) return [];
  const { name, op, line, module, bytes, direction } = data.calls;
  const copied = bytes[at] < 0 ? null : `${formatBytes(bytes[at])} ${data.text(direction[at]) ?? ""}`;
  return [
    [label, [code(data.text(name[at])), `, ${stretch(data.calls, at)}`]],
    ["Copied", copied],
    ["In op", op[at] !== name[at] && code(data.text(op[at]))],
    ["Module", code(data.text(module[at]))],
    ["Source line", code(data.text(line[at]))],
  ];
}

function workgroups(at) {
  const { workgroups: count, workgroup_size: size } = data.launches;
  return count[at] < 0 ? null : whole(count[at]) + (size[at] < 0 ? "" : ` × ${whole(size[at])}`);
}

function describeLaunch(at) {
  const { name, row, call, device, stream, step, bytes, dur, line } = data.launches;
  const op = data.ops[row[at]];
  const place = data.on_cpu ? "" : ` on GPU ${device[at]}, stream ${stream[at]}`;
  return [
    element("h3", data.shortText(name[at])),
    pairs([
      ["Ran for", data.has_timeline ? stretch(data.launches, at) + place : formatNs(dur[at])],
      ["Step", data.text(step[at])],
      ["Full name", data.text(name[at]) !== data.shortText(name[at]) && code(data.text(name[at]))],
      ["Workgroups", workgroups(at)],
      ["Size", bytes[at] >= 0 && formatBytes(bytes[at])],
      ["Row", op && [
        selectLink(clip(`${op.short} ${op.shape ?? ""}`, 160), `rows=${op.row}`),
        op.limit && `: ${ofRoof(op)} of its roof, ${op.limit}-bound`,
      ].filter(Boolean)],
      ["Model line", line[at] !== data.calls.line[call[at]] && code(data.text(line[at]))],
      ...callPairs(call[at], "Launched by"),
    ]),
  ];
}

function hostProfilePairs(at) {
  const { span, name, percent } = data.profiles;
  const lines = where(span, (one) => one === at);
  const line = (one) => element("div", percent[one] ? element("span.percent", `${percent[one]}%`) : null, code(data.text(name[one])));
  return [
    ["The host was in", lines.filter((one) => percent[one]).map(line)],
    ["Called from", lines.filter((one) => !percent[one]).map(line)],
  ];
}

function describeGap(at) {
  const { cause, call, start, dur, device } = data.spans;
  const { key, label } = data.causes[cause[at]];
  const meaning = document.querySelector(`#budget [data-cause="${key}"] td:last-child`)?.textContent;
  const { launches } = data;
  const next = launches.start.findIndex((time, one) => time >= start[at] + dur[at] && launches.device[one] === device[at]);
  const blocks = key !== "idle_host_work" && data.calls.blocking[call[at]] && !data.on_cpu;
  const profile = hostProfilePairs(at);
  const unknown = key === "idle_host_work" && !profile[0][1].length;
  return [
    element("h3", swatch(key), sentence(label)),
    pairs([
      [cause[at] < data.first_idle_cause ? "Lasted" : "The gap", stretch(data.spans, at)],
      ["Meaning", [meaning, key === "unexplained" && byId("unexplained")?.textContent].filter(Boolean).join(" ")],
      ...(blocks ? [...callPairs(call[at], "Blocking call"), ...profile] : [...profile, ...callPairs(call[at], "Next call")]),
      ["Host frames", unknown && `None here. They need a trace with Python stacks, and are kept for the ${data.profiled_gaps} longest gaps.`],
      ["Ran next", next >= 0 && selectLink(clip(data.shortText(launches.name[next]), 120), `launch=${next}`)],
    ]),
  ];
}

function describeCall(at) {
  const made = where(data.launches.call, (call) => call === at);
  return [
    element("h3", data.calls.blocking[at] ? "A call that blocks the host" : "A call into the GPU runtime"),
    pairs([
      ...callPairs(at, "Call"),
      ["Launched", made.length && [
        selectLink(clip(data.shortText(data.launches.name[made[0]]), 120), `launch=${made[0]}`),
        made.length > 1 ? ` and ${whole(made.length - 1)} more` : "",
      ]],
    ]),
  ];
}

// One of a finding's stretches, with the gap that holds most of it.
function describeStretch(from, to) {
  const { start, dur, cause } = data.spans;
  const shared = (at) => Math.min(to, start[at] + dur[at]) - Math.max(from, start[at]);
  const gap = cause.findIndex((kind, at) => kind >= data.first_idle_cause && 2 * shared(at) > to - from);
  const own = pairs([
    ["This stretch", `${formatNs(to - from)}, from ${formatMoment(from)}`],
    ["In the budget", gap >= 0 && [swatch(data.causes[cause[gap]].key), sentence(data.causes[cause[gap]].label)]],
  ]);
  // What the host did in a gap says little about a small part of it.
  if (gap >= 0 && 2 * (to - from) > dur[gap]) own.append(...describeGap(gap)[1].children);
  return [element("h3", selection.label), own];
}

const describe = ({ table, at }) => ({ launches: describeLaunch, spans: describeGap, calls: describeCall })[table](at);
