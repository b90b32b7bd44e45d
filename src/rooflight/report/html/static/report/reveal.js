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

// Scrolls no further than it must, and never so far that `kept` goes under the masthead.
function revealInspector(kept = byId("inspector")) {
  if (byId("inspector").hidden) return;
  const { top, height } = byId("inspector").getBoundingClientRect();
  const wanted = top + Math.min(height, INSPECTOR_HEAD) + COVERED_FOOT - innerHeight;
  const room = kept.getBoundingClientRect().top - document.querySelector(".masthead").offsetHeight - 4;
  scrollBy(0, Math.max(Math.min(wanted, room), 0));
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
