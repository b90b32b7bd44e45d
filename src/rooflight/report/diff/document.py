"""The view model of `diff`: everything that it says, as plain JSON values."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TypeVar

from rooflight.analysis.diff.comparison import BUSY, Comparison, OpChange, Part
from rooflight.analysis.diff.matching import Match, Pair
from rooflight.analysis.diff.modules import module_changes
from rooflight.analysis.diff.outcomes import outcomes_of
from rooflight.analysis.diff.side import Op, Side
from rooflight.core.documents import stamp
from rooflight.core.schemas.diff import (
    CallTimes,
    CauseEntry,
    ChangeEntry,
    ChangeKind,
    DiffDocument,
    OpTotal,
    SideEntry,
    Subject,
    Times,
    UnmatchedEntry,
)
from rooflight.core.text import counted, format_ns, format_share
from rooflight.core.version import __version__
from rooflight.report.diff.findings import new_finding_json, outcome_json
from rooflight.report.labels import short_name

_NOTABLE_SHIFT = 0.02

Change = TypeVar("Change", ChangeEntry, OpTotal)


def build_diff(comparison: Comparison, paths: tuple[str, str]) -> DiffDocument:
    whole = comparison.whole
    changes = _changes(comparison)
    outcomes, new_findings = outcomes_of(comparison)
    document: DiffDocument = {
        **stamp(),
        "rooflight": __version__,
        "before": _side(comparison.before, paths[0]),
        "after": _side(comparison.after, paths[1]),
        "per": "call" if comparison.obstacle else "step",
        "not_comparable": comparison.obstacle,
        "verdict": "",
        **_times(whole),
        "change_share": round(whole.change_us / whole.before_us, 9) if whole.before_us else None,
        "matched_share": _matched_share(comparison),
        "findings": list(map(outcome_json, outcomes)),
        "new_findings": list(map(new_finding_json, new_findings)),
        "causes": _causes(comparison),
        "changes": changes,
        "by_op": _by_op(changes),
        "by_module": [
            {"path": change.path, **_times(change.whole), "own": _times(change.own)}
            for change in module_changes(comparison)
        ],
        "unmatched": list(map(_unmatched, comparison.unmatched)),
        "warnings": [],
    }
    document["verdict"] = _verdict(document) + _busy_shift(document)
    document["warnings"] = _warnings(comparison, document)
    return document


def _rounded(us: float) -> float:
    return round(us, 6) + 0.0  # never -0.0


def _times(part: Part) -> Times:
    return {
        "before_us": _rounded(part.before_us),
        "after_us": _rounded(part.after_us),
        "change_us": _rounded(part.change_us),
    }


def _side(side: Side, path: str) -> SideEntry:
    times = side.step_times_us
    return {
        "path": path,
        "format": side.trace.format,
        "device": side.device_name,
        "on_cpu": side.trace.on_cpu,
        "gpus": side.gpus,
        "steps": len(times),
        "shortest_step_us": _rounded(min(times)) if times else None,
        "longest_step_us": _rounded(max(times)) if times else None,
        "window_us": _rounded(sum(side.own_budget.values())),
    }


def _causes(comparison: Comparison) -> list[CauseEntry]:
    """Without comparable steps, only each cause's share of its window."""
    before, after = (
        side.own_budget if comparison.obstacle else side.step_by_cause
        for side in (comparison.before, comparison.after)
    )

    def share(budget: dict[str, float], cause: str) -> float:
        return round(budget[cause] / sum(budget.values()), 6) if budget.get(cause, 0) > 0 else 0.0

    def entry(cause: str) -> CauseEntry:
        times = None if comparison.obstacle else _times(comparison.causes[cause])
        return {
            "cause": cause,
            "before_us": times["before_us"] if times else None,
            "after_us": times["after_us"] if times else None,
            "change_us": times["change_us"] if times else None,
            "before_share": share(before, cause),
            "after_share": share(after, cause),
        }

    return [entry(cause) for cause in before | after if before.get(cause) or after.get(cause)]


def _described(ops: list[Op], match: Match) -> tuple[str, str, str]:
    """The name, shape and main kernel of one side's rows."""
    if match == Match.FAMILY:
        return f"{ops[0].family} kernels", "", ops[0].kernel
    if match == Match.KERNEL:
        ops = [op for op in ops if not op.is_bare_kernel] or ops
    shapes = {op.shape for op in ops}
    shape = counted(len(shapes), "shape") if shapes - {ops[0].shape} else ops[0].shape
    names = sorted({op.name for op in ops}) if match == Match.KERNEL else [ops[0].name]
    name = names[0] if len(names) == 1 else ", ".join(map(short_name, names))
    return name, shape, ops[0].kernel


def _subject(pair: Pair) -> Subject:
    name, shape, kernel = _described(pair.before or pair.after, pair.match)
    after_name, after_shape, after_kernel = _described(pair.after or pair.before, pair.match)
    return {
        "kind": "op",
        "name": name,
        "shape": shape,
        "kernel": kernel,
        "family": (pair.before or pair.after)[0].family,
        "match": pair.match.value,
        "after_name": after_name if after_name != name else None,
        "after_shape": after_shape if after_shape != shape else None,
        "after_kernel": after_kernel if after_kernel != kernel else None,
    }


def _call_us(ops: list[Op]) -> float | None:
    calls = sum(op.own_calls for op in ops)
    return _rounded(sum(op.own_us for op in ops) / calls) if calls else None


def _call_times(change: OpChange) -> CallTimes:
    return {
        "before_calls": round(change.before_calls, 6),
        "after_calls": round(change.after_calls, 6),
        "before_call_us": _call_us(change.pair.before),
        "after_call_us": _call_us(change.pair.after),
    }


def _op_change(change: OpChange) -> ChangeEntry:
    return {**_subject(change.pair), **_times(change), **_call_times(change)}


def _unmatched(change: OpChange) -> UnmatchedEntry:
    return {
        **_subject(change.pair),
        "before_us": _rounded(change.before_us),
        "after_us": _rounded(change.after_us),
        "change_us": None,
        **_call_times(change),
    }


def _other_change(kind: ChangeKind, name: str, part: Part) -> ChangeEntry:
    return {
        "kind": kind,
        "name": name,
        "shape": None,
        "kernel": None,
        "family": None,
        "match": None,
        "after_name": None,
        "after_shape": None,
        "after_kernel": None,
        **_times(part),
        "before_calls": None,
        "after_calls": None,
        "before_call_us": None,
        "after_call_us": None,
    }


def _changes(comparison: Comparison) -> list[ChangeEntry]:
    changes = list(map(_op_change, comparison.ops))
    others: list[tuple[ChangeKind, str, Part | None]] = [
        ("idle", "idle time", comparison.idle),
        ("overlap", "overlap", comparison.overlap),
    ]
    for kind, name, part in others:
        if part and (_rounded(part.before_us) or _rounded(part.after_us)):
            changes.append(_other_change(kind, name, part))
    return _by_cause_of_change(changes)


def _by_cause_of_change(changes: list[Change]) -> list[Change]:
    """Largest first, but idle time or overlap that only absorbs the ops' change does not lead."""
    of_ops = [change["change_us"] for change in changes if change["kind"] == "op"]
    net, largest = sum(of_ops), max(map(abs, of_ops), default=0)

    def rank(change: Change) -> tuple[float, bool]:
        size, is_op = abs(change["change_us"]), change["kind"] == "op"
        if not is_op and change["change_us"] * net < 0:
            size = min(size, max(size - abs(net), largest))
        return -round(size, 4), not is_op

    return sorted(changes, key=rank)


def summed(rows: Sequence[Times]) -> Times:
    return {
        "before_us": _rounded(sum(row["before_us"] for row in rows)),
        "after_us": _rounded(sum(row["after_us"] for row in rows)),
        "change_us": _rounded(sum(row["change_us"] for row in rows)),
    }


def _by_op(changes: list[ChangeEntry]) -> list[OpTotal]:
    groups: dict[tuple[ChangeKind, str], list[ChangeEntry]] = defaultdict(list)
    for change in changes:
        groups[change["kind"], change["name"]].append(change)

    def calls(counts: list[float | None]) -> float | None:
        return None if counts[0] is None else _rounded(sum(count or 0 for count in counts))

    ops: list[OpTotal] = [
        {
            "kind": kind,
            "name": name,
            "rows": len(rows),
            **summed(rows),
            "before_calls": calls([row["before_calls"] for row in rows]),
            "after_calls": calls([row["after_calls"] for row in rows]),
        }
        for (kind, name), rows in groups.items()
    ]
    return _by_cause_of_change(ops)


def _matched_share(comparison: Comparison) -> float | None:
    """Of both sides' op time, the part in ops that both run."""
    matched = total = 0.0
    for change in (*comparison.ops, *comparison.unmatched):
        time = change.before_us + change.after_us
        total += time
        matched += time if change.pair.before and change.pair.after else 0
    return round(matched / total, 6) if total else None


def is_zero(us: float) -> bool:
    """Under half a nanosecond is no time, and no change."""
    return abs(us) < 5e-4


def format_change(us: float) -> str:
    return "0" if is_zero(us) else ("+" if us > 0 else "-") + format_ns(abs(us) * 1000)


def _verdict(document: DiffDocument) -> str:
    change, share = document["change_us"], document["change_share"]
    if document["per"] == "call":
        opening = f"The steps are not comparable ({document['not_comparable']})"
        if not document["changes"]:
            return f"{opening}, and the traces have no op in common."
        subject = f"{opening}, so ops are compared per call: the same calls take"
    else:
        subject = "The step takes"
    if is_zero(change):
        amount = "the same time"
    else:
        part = "" if share is None else f" ({format_share(abs(share))})"
        amount = f"{format_ns(abs(change) * 1000)}{part} {'longer' if change > 0 else 'less'}"
    return f"{subject} {amount}{_largest_change(document)}."


def _largest_change(document: DiffDocument) -> str:
    """The largest in the direction of the whole, and any larger one against it."""

    def named(row: OpTotal) -> str:
        return f"{short_name(row['name'])[:60]}, {format_change(row['change_us'])}"

    whole = document["change_us"]
    moved = [row for row in document["by_op"] if not is_zero(row["change_us"])]
    along = [row for row in moved if is_zero(whole) or row["change_us"] * whole > 0]
    if not along:
        return ""
    if along[0] is moved[0]:
        return f"; the largest change is {named(along[0])}"
    noun = "increase" if whole > 0 else "decrease"
    return f"; the largest {noun} is {named(along[0])}, against {named(moved[0])}"


def _busy_shift(document: DiffDocument) -> str:
    """Times per call leave out idle time, which may be the larger change."""
    busy = [entry for entry in document["causes"] if entry["cause"] in BUSY]
    before = sum(entry["before_share"] for entry in busy)
    after = sum(entry["after_share"] for entry in busy)
    if document["per"] == "step" or abs(after - before) < _NOTABLE_SHIFT:
        return ""
    return (
        f" The busy share of the window goes from {format_share(before)} to {format_share(after)}."
    )


def _warnings(comparison: Comparison, document: DiffDocument) -> list[str]:
    warnings = [
        f"{name}: {warning}"
        for name, side in (("BEFORE", comparison.before), ("AFTER", comparison.after))
        for warning in side.warnings
    ]
    if comparison.why_all_steps:
        warnings.append(f"{comparison.why_all_steps}, so all steps count, slow ones included")
    if document["matched_share"] is not None and not comparison.are_alike:
        warnings.append(
            f"only {format_share(document['matched_share'])} of the op time is in ops that both "
            "traces run: check that they are of the same workload"
        )
    if comparison.obstacle:
        return warnings
    ranges = [
        (_rounded(min(side.step_times_us)), _rounded(max(side.step_times_us)))
        for side in (comparison.before, comparison.after)
    ]
    spread = max(longest - shortest for shortest, longest in ranges)
    overlapping = max(shortest for shortest, _ in ranges) <= min(longest for _, longest in ranges)
    if overlapping and not is_zero(document["change_us"]) and abs(document["change_us"]) < spread:
        warnings.append(
            f"steps within one trace differ by up to {format_ns(spread * 1000)}, which is more "
            "than the change: it may be noise"
        )
    return warnings
