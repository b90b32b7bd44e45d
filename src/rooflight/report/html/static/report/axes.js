// The roofline's logarithmic axes. Plotly's own ticks overprint each other on a narrow chart.

// The pixels that a label needs along the horizontal axis, and along the vertical one.
const LABEL_ROOM = [58, 30];
const MOST_TICKS = 9;

const tickLabel = (value) => (value < 0.001 || value >= 1e6 ? value.toExponential().replace("+", "") : figure(value));

// The finest round values that keep `room` decades apart. The range is in decades too.
function ticksWithin([least, most], room) {
  const rounded = (value) => Number(value.toPrecision(6));
  if (most - least < 0.7) {
    const wanted = 10 ** most - 10 ** (most - room);
    const step = [1, 2, 5, 10].map((factor) => factor * 10 ** Math.floor(Math.log10(wanted))).find((size) => size >= wanted);
    const first = Math.ceil(10 ** least / step);
    return Array.from({ length: Math.floor(10 ** most / step) - first + 1 }, (_, count) => rounded((first + count) * step));
  }
  const factors = room <= 0.3 ? [1, 2, 5] : room <= 0.47 ? [1, 3] : [1];
  const stride = Math.ceil(room);
  const ticks = [];
  for (let power = stride * Math.floor(least / stride); power <= most; power += stride) {
    ticks.push(...factors.map((factor) => rounded(factor * 10 ** power)));
  }
  return ticks.filter((value) => value >= 10 ** least && value <= 10 ** most);
}

// `axis` is 0 for the horizontal one.
function axisLayout(axis, title, range, pixels, label = tickLabel) {
  const tickvals = ticksWithin(range, (range[1] - range[0]) * Math.max(LABEL_ROOM[axis] / pixels, 1 / MOST_TICKS));
  return {
    type: "log",
    range: [...range],
    title: { text: title, standoff: 8 },
    tickvals,
    ticktext: tickvals.map((value) => label(value)),
    tickangle: 0,
    gridcolor: colour("line"),
    zeroline: false,
    automargin: true,
  };
}
