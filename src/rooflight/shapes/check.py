"""A library's verdict on every shape of a corpus, and the gaps that they add up to."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rooflight.core.schemas.shapes import GapRecord, VerdictRecord
from rooflight.shapes.library import OUTCOMES, Answer, Library, Outcome, ask
from rooflight.shapes.profile import Profile
from rooflight.shapes.shape import Entry, microseconds, total_ns

_NUMBER = re.compile(r"(\d+)")


class Verdict(NamedTuple):
    # The shape's position in its file.
    number: int
    entry: Entry
    answer: Answer

    def record(self) -> VerdictRecord:
        answer, entry = self.answer, self.entry
        return {
            "index": self.number,
            "shape": entry.shape.record(),
            "calls": entry.calls,
            "gpu_us": microseconds(entry.gpu_ns),
            "outcome": answer.outcome,
            "rule": answer.rule,
            "reason": answer.full_reason or None,
            "variant": answer.variant if answer.spec else None,
            "spec": answer.spec or None,
            "caveats": answer.caveats,
        }


@dataclass(frozen=True)
class Gap:
    """The shapes that fail for one reason, costliest first."""

    outcome: Outcome
    rule: str | None
    reason: str
    verdicts: list[Verdict]

    @property
    def gpu_ns(self) -> int | None:
        return total_ns([verdict.entry for verdict in self.verdicts])

    def record(self) -> GapRecord:
        calls = [one.entry.calls for one in self.verdicts if one.entry.calls is not None]
        return {
            "outcome": self.outcome,
            "rule": self.rule,
            "reason": self.reason,
            "count": len(self.verdicts),
            "calls": sum(calls) if calls else None,
            "gpu_us": microseconds(self.gpu_ns),
            "shapes": [verdict.number for verdict in self.verdicts],
        }


@dataclass(frozen=True)
class Coverage:
    profile: Profile
    verdicts: list[Verdict]
    # By shape number, where the shapes were not all judged on the profile's target.
    targets: dict[int, str] = field(default_factory=dict)

    def target_of(self, verdict: Verdict) -> str | None:
        return self.targets.get(verdict.number, self.profile.target)

    @property
    def served(self) -> list[Verdict]:
        return [verdict for verdict in self.verdicts if verdict.answer.served]

    def counts(self) -> dict[Outcome, int]:
        """`not_described` is no verdict of the library's, so it is listed only where it occurs."""
        found = Counter(verdict.answer.outcome for verdict in self.verdicts)
        return {name: found[name] for name in OUTCOMES if found[name] or name != "not_described"}

    def gpu_ns(self, outcome: Outcome | None = None) -> int | None:
        """None when no shape of the corpus has a time."""
        if total_ns([verdict.entry for verdict in self.verdicts]) is None:
            return None
        chosen = (one for one in self.verdicts if outcome in (None, one.answer.outcome))
        return sum(verdict.entry.gpu_ns or 0 for verdict in chosen)

    def gaps(self) -> list[Gap]:
        return group_gaps(verdict for verdict in self.verdicts if not verdict.answer.served)

    def caveats(self) -> dict[str, int]:
        return count_caveats(self.profile, (verdict.answer for verdict in self.verdicts))

    def spec_fields(self) -> tuple[list[str], dict[str, Any]]:
        """The fields that vary between served specs, and the values of those that do not."""
        specs = [verdict.answer.spec for verdict in self.served]
        names = dict.fromkeys(name for spec in specs for name in spec)
        varying = [name for name in names if any(s.get(name) != specs[0].get(name) for s in specs)]
        return varying, {name: specs[0].get(name) for name in names if name not in varying}


def check(library: Library, entries: list[Entry]) -> Coverage:
    verdicts = [Verdict(n, entry, ask(library, entry.shape)) for n, entry in enumerate(entries)]
    return Coverage(library.profile, verdicts)


def count_caveats(profile: Profile, answers: Iterable[Answer]) -> dict[str, int]:
    found = Counter(caveat for answer in answers for caveat in answer.caveats)
    return {rule.message: found[rule.id] for rule in profile.rules if found[rule.id]}


def group_gaps(verdicts: Iterable[Verdict]) -> list[Gap]:
    """Ranked by GPU time where it is known, then by number of shapes."""
    groups: defaultdict[tuple[Outcome, str | None, str], list[Verdict]] = defaultdict(list)
    for verdict in verdicts:
        answer = verdict.answer
        # A live dispatcher puts each shape's own numbers into its reason.
        reason = answer.reason if answer.rule else _NUMBER.sub("N", answer.reason)
        groups[answer.outcome, answer.rule, reason].append(verdict)
    gaps = [
        Gap(
            outcome,
            rule,
            reason if rule else _common_text([one.answer.reason for one in members]),
            sorted(members, key=lambda one: -(one.entry.gpu_ns or 0)),
        )
        for (outcome, rule, reason), members in groups.items()
    ]
    return sorted(gaps, key=lambda gap: (-(gap.gpu_ns or 0), -len(gap.verdicts), gap.reason))


def _common_text(reasons: list[str]) -> str:
    """Texts that differ only in numbers, with N for the numbers that differ."""
    columns = zip(*map(_NUMBER.split, set(reasons)), strict=False)
    return "".join(column[0] if len(set(column)) == 1 else "N" for column in columns)
