"""How the rows of a diff are worded, in the terminal and in the HTML alike."""

from rooflight.analysis.diff.outcomes import Status
from rooflight.core.schemas.diff import CallTimes, DiffDocument, OutcomeEntry, SideEntry, Subject
from rooflight.core.text import counted, format_ns, format_share, format_us
from rooflight.report.labels import cause_labels, short_name


def side_label(side: SideEntry) -> str:
    device = side["device"] or ("CPU" if side["on_cpu"] else "unknown device")
    if side["gpus"] > 1:
        device += f" x{side['gpus']}"
    steps = counted(side["steps"], "step")
    return f"{device}, {steps if side['steps'] else format_ns(side['window_us'] * 1000)}"


def cause_label(document: DiffDocument, cause: str) -> str:
    on_cpu = document["before"]["on_cpu"] and document["after"]["on_cpu"]
    # A report from a later version may have a cause that is new to us.
    return cause_labels(on_cpu=on_cpu).get(cause, cause.replace("_", " "))


def detail(change: Subject) -> str:
    """What tells a row from the others of its op: its shape, else its kernel."""
    if change["match"] == "kernel" and change["shape"] and change["kernel"] != change["name"]:
        return f"{change['shape']} in {short_name(change['kernel'] or '')}"
    if change["shape"] or not change["kernel"] or change["match"] == "family":
        return change["shape"] or ""
    if change["kernel"] != change["name"]:
        return short_name(change["kernel"])
    _, bracket, arguments = change["kernel"].partition("<")
    return bracket + arguments.rpartition(">")[0] + (">" if bracket else "")


def call_change(change: CallTimes) -> str:
    """The change in time per call, as a signed percentage."""
    before, after = change["before_call_us"], change["after_call_us"]
    if not before or after is None:
        return ""
    return signed_share(after / before - 1)


def signed_share(share: float) -> str:
    return "0%" if abs(share) < 1e-9 else ("+" if share > 0 else "-") + format_share(abs(share))


def outcome_note(finding: OutcomeEntry) -> str:
    """What the status of a finding rests on, where its two figures do not say it."""
    status, left = finding["status"], finding["work_left"]
    before, after = finding["ops_before_us"], finding["ops_after_us"]
    notes = []
    if why := finding["why_unknown"]:
        notes.append(f"{why[:1].upper()}{why[1:]}.")
    if status == Status.HIDDEN:
        notes.append("Not fixed: the work is still there, but the step waits less for it.")
    if status == Status.REDUCED and left is not None:
        notes.append(f"{format_share(left)} of the work is still there.")
    if status != Status.REMAINS and before is not None and after is not None:
        now = f"now take {format_us(after)}" if after else "no longer run"
        notes.append(f"Its ops took {format_us(before)} and {now}.")
    if status in (Status.REMAINS, Status.REDUCED) and finding["after_title"]:
        notes.append(f"Now: {finding['after_title']}.")
    return " ".join(notes)
