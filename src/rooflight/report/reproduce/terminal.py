"""What was written, in a few lines."""

import shlex
from collections import Counter

from rooflight.core.schemas.reproduce import LeftOutEntry, ReproductionDocument
from rooflight.core.terminal import table, wrap, wrap_command
from rooflight.core.text import counted, format_share, format_us, shorten
from rooflight.report.reproduce.formats import FORMATS

_MOST_CASES = 10
_MOST_LEFT_OUT = 4


def reproduction_summary(document: ReproductionDocument) -> str:
    cases, total_us = document["cases"], document["gpu_us"]
    written_us = sum(case["gpu_us"] for case in cases)
    noun = "GEMMs" if FORMATS[document["format"]].only_gemms else "ops"
    share = format_share(min(round(written_us / total_us, 4), 1)) if total_us else "all"
    lines = wrap(
        f"{counted(len(cases), 'case')}, with {format_us(written_us)} a step: "
        f"{share} of the time in the chosen {noun}."
    )
    rows = [
        (
            format_us(case["gpu_us"]),
            format_calls(case["calls"]),
            format_us(case["call_us"]),
            format_us(case["best_us"]) if case["best_us"] else "-",
            f"{case['op'].removeprefix('aten::')} {case['shape']}",
        )
        for case in cases[:_MOST_CASES]
    ]
    lines += ["", *table([("a step", "calls", "a call", "best", "op"), *rows], "> > > > <12~")]
    if len(cases) > _MOST_CASES:
        lines.append(f"and {len(cases) - _MOST_CASES:,} more")
    if notes := Counter(note for case in cases for note in case["notes"]):
        lines += ["", "Notes"]
    for note, count in notes.most_common():
        lines += wrap(f"{counted(count, 'case')}: {note}.", "    ", "  ")
    return "\n".join([*lines, *left_out_lines(document["left_out"])])


def left_out_lines(left_out: list[LeftOutEntry]) -> list[str]:
    lines = ["", "Left out"] if left_out else []
    for entry in left_out[:_MOST_LEFT_OUT]:
        what = f"{shorten(entry['op'], 48)} ({format_us(entry['gpu_us'])})"
        lines += wrap(f"{what}: {entry['reason']}.", "    ", "  ")
    if rest := left_out[_MOST_LEFT_OUT:]:
        lines.append(f"  and {len(rest):,} more ({format_us(sum(op['gpu_us'] for op in rest))})")
    return lines


def format_calls(calls: float) -> str:
    return f"{calls:.3g}" if calls < 100 else f"{calls:,.0f}"


def usage(document: ReproductionDocument, path: str) -> str:
    """The command that runs the written file."""
    word = shlex.quote(f"./{path}" if path.startswith("-") else path)
    return "\n".join(wrap_command(FORMATS[document["format"]].usage.format(word), "  "))
