"""Judging shapes on the architecture of the traces that they were mined from."""

import warnings
from collections import Counter
from dataclasses import replace

from rooflight.core.text import shorten
from rooflight.shapes.check import Coverage, Verdict, check
from rooflight.shapes.library import Library, ask
from rooflight.shapes.model import ModelLibrary
from rooflight.shapes.profile import Profile, target_name
from rooflight.shapes.shape import Entry


def traced_targets(entries: list[Entry]) -> list[str]:
    """The one with the most GPU time first."""
    times = Counter[str]()
    for entry in entries:
        for origin in entry.occurrences:
            if isinstance(arch := origin.get("arch"), str) and origin.get("source") == "trace":
                times[target_name(arch)] += entry.gpu_ns or 0
    return [arch for arch, _ in times.most_common() if arch]


def _follows_traces(profile: Profile) -> bool:
    """Choosing a profile for one target is choosing that target."""
    return not profile.is_live and (profile.targets is not None or profile.target is None)


def on_traced_target(profile: Profile, entries: list[Entry]) -> Profile:
    targets = traced_targets(entries)
    if targets and _follows_traces(profile):
        return profile.on_target(targets[0])
    if others := [target for target in targets if profile.target not in (None, target)]:
        warnings.warn(
            f"shapes traced on {shorten(', '.join(others), 60)} are judged on {profile.target}, "
            f"the only target of {profile.name}",
            stacklevel=1,
        )
    return profile


def check_as_traced(library: Library, entries: list[Entry]) -> Coverage:
    """Each shape on its own trace's target. One from several targets must be served on all."""
    coverage, profile = check(library, entries), library.profile
    others = traced_targets(entries)[1:]
    if not others or not _follows_traces(profile):
        return coverage
    if profile.has_specs:
        raise profile.error(
            "it builds kernels for one target, but the shapes were traced on several",
            hint="Choose one with --arch.",
        )
    libraries = {target: ModelLibrary(profile.on_target(target)) for target in others}
    verdicts, targets = [], {}
    for number, entry, answer in coverage.verdicts:
        answers = {
            target: ask(libraries[target], entry.shape) if target in libraries else answer
            for target in traced_targets([entry])
        }
        if answers:
            targets[number] = min((found.served, target) for target, found in answers.items())[1]
        verdicts.append(Verdict(number, entry, answers[targets[number]] if answers else answer))
    return replace(coverage, verdicts=verdicts, targets=targets)
