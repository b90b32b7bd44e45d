// Bringing a selection's result into view, and going back afterwards.

// The selection's bar covers this much of the window's foot.
const COVERED_FOOT = 110;
const INSPECTOR_HEAD = 170;

// Where the reader was when a selection moved the page: {control, scrollY, section}.
let departure = null;

function isOnScreen(node) {
  const { top, bottom } = node.getBoundingClientRect();
  return top < innerHeight && bottom > 0;
}

// Scrolls no further than it must, so that the timeline's buttons stay under the pointer.
function revealInspector() {
  if (byId("inspector").hidden) return;
  const { top, height } = byId("inspector").getBoundingClientRect();
  scrollBy(0, Math.max(top + Math.min(height, INSPECTOR_HEAD) + COVERED_FOOT - innerHeight, 0));
}

function revealSection(section, control = section) {
  if (!control.hasAttribute("tabindex")) control.setAttribute("tabindex", -1);
  control.focus({ preventScroll: true });
  section.scrollIntoView();
}

// Stretches of time show in the timeline, and sets of launches in the op table.
function revealSelection() {
  const { focus, stretches, spans, calls, range } = selection;
  const inTimeline = byId("timeline") && (focus || stretches || spans || calls || range);
  const section = byId(inTimeline ? "timeline" : "ops");
  if (!departure || !departure.section.contains(document.activeElement)) {
    departure = { control: document.activeElement, scrollY };
  }
  departure.section = section;
  revealSection(section, inTimeline ? byId("lanes") : section);
  if (inTimeline) revealInspector();
}

// A reader who has since scrolled on is left where they are.
function leaveSelection(wasInSight) {
  if (wasInSight) {
    departure.control.focus({ preventScroll: true });
    scrollTo(0, departure.scrollY);
  }
  departure = null;
}
