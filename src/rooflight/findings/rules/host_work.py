"""The GPU idles through long stretches of host work: a finding for each function or cause."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from rooflight.analysis.fixes import changes
from rooflight.analysis.timeline.framework import Framework
from rooflight.analysis.timeline.host_causes import Work
from rooflight.analysis.timeline.warm_up import ALLOCATING_CALL, COMPILING, FREEING_CALL
from rooflight.core import assumptions, intervals
from rooflight.core.frames import function_name, without_folders
from rooflight.core.op_names import JITTED
from rooflight.core.text import format_share, shorten
from rooflight.core.trace import Direction, bounds, ints, references
from rooflight.findings.advice import Need
from rooflight.findings.host_pieces import HostPieces, typical_pieces
from rooflight.findings.rule import Finding, Rule, Subject

# Each costs a replay, so only the places with the most time are tried.
_MOST_PLACES = 5
# A smaller upload is an argument, not the input that the code before it prepared.
_INPUT_BYTES = 1 << 10
# What most of the samples must be in, for advice that is particular to it. The first match holds.
_USERS_NEEDS = (
    (
        r"torch.serialization\.py|safetensors|^\w*checkpoint(er|_manager)\.py|"
        r"^logging.|tensorboard|wandb|built-in function print",
        Need.WRITE_IN_BACKGROUND,
    ),
    (
        r"<built-in (function|method) (sleep|select|poll|acquire|recv\w*|wait\w*)\b",
        Need.FIND_THE_WAIT,
    ),
)
_FRAMEWORKS_NEEDS = (
    (COMPILING, Need.STOP_RECOMPILING),
    (r"^Optimizer\.step#|torch.optim.", Need.FASTER_OPTIMIZER),
    (
        r"^aten::(un)?flatten_dense_tensors|parallel.distributed\.py\(\d+\): _(pre|post)_forward",
        Need.LIGHTER_DDP,
    ),
)
# JAX's overhead has many parts, so one with this share is worth naming.
_PLACING, _MUCH_PLACING = r"^(shard_args$|(Batched)?DevicePut)", 1 / 3
# A serving engine's scheduler can run ahead, but only a graph removes its model's own dispatch.
_IN_THE_MODEL = r"^nn\.Module: |(model_executor|srt)/(models|layers)/|^\w+::"


def find(subject: Subject) -> Iterator[Finding]:
    subject.need_host_timeline()
    for pieces in _largest(typical_pieces(subject, Work.USER)):
        yield _of_user(subject, HostPieces(subject, pieces))
    allocates = pl.col("place").str.contains(f"{ALLOCATING_CALL}|{FREEING_CALL}")
    for pieces in _largest(typical_pieces(subject, Work.RUNTIME).filter(~allocates)):
        yield _of_runtime(subject, HostPieces(subject, pieces))
    if (
        pieces := _outside_unfused_updates(subject, typical_pieces(subject, Work.FRAMEWORK))
    ).height:
        yield _of_framework(subject, HostPieces(subject, pieces))


def _outside_unfused_updates(subject: Subject, pieces: pl.DataFrame) -> pl.DataFrame:
    """The time between an unfused optimizer's launches goes with them."""
    calls = changes.calls_of(subject.analysis, subject.claims.of("unfused-optimizer"))
    stretches = subject.analysis.lanes.stretches
    between = np.isin(stretches.last_call, calls) & np.isin(stretches.next_call, calls)
    return pieces.filter(~between[ints(pieces["stretch"])])


def _largest(pieces: pl.DataFrame) -> list[pl.DataFrame]:
    time = (pl.col("end_ns") - pl.col("start_ns")).sum()
    places = pieces.group_by("place", maintain_order=True).agg(time=time)
    largest = places.sort("time", descending=True, maintain_order=True)["place"][:_MOST_PLACES]
    return [
        pieces.filter(pl.col("place").eq_missing(pl.lit(place, pl.String))) for place in largest
    ]


def _holding_most(pieces: pl.DataFrame, column: str) -> tuple[str | None, float]:
    """The value with the most time, and its share."""
    time = (pl.col("end_ns") - pl.col("start_ns")).sum()
    shares = pieces.group_by(column, maintain_order=True).agg(time=time)
    shares = shares.with_columns(pl.col("time") / pl.col("time").sum()).drop_nulls()
    ranked = shares.sort("time", descending=True, maintain_order=True)
    return ranked.row(0) if ranked.height else (None, 0.0)


def _finding(
    host: HostPieces,
    *,
    title: str,
    where: str,
    action: str,
    remedy: str,
    activity: str,
    identity: tuple[str, ...],
) -> Finding:
    return Finding(
        title=title,
        where=where,
        evidence=host.evidence(),
        action=action,
        remedy=remedy,
        identity=identity,
        edit=changes.without_pieces(host.pieces),
        idle_ns=host.idle_ns,
        host_activity=activity,
        launches=host.next_launches,
        stretches=host.bounds,
        host_ns=host.host_ns,
        details=host.details(),
        assumes=("It is replayed as if all of this time left the step.",),
        count_per_step=host.count_per_step,
    )


def _held_up(subject: Subject) -> str:
    return "holds up the ops" if subject.analysis.trace.on_cpu else "keeps the GPU waiting"


def _of_user(subject: Subject, host: HostPieces) -> Finding:
    place: str | None = host.pieces["place"][0]
    name = shorten(function_name(place), 40) if place else None
    return _finding(
        host,
        title=f"Host code {f'in {name} ' if name else ''}{_held_up(subject)}",
        where=host.profile.place or place or _between(subject, host),
        action=subject.advise(_need_of_user(subject, host, place)),
        remedy=f"taking {name or 'the untraced host code'} out of the step",
        activity=f"the host runs {name or 'code that the trace does not show'}",
        identity=("user", without_folders(place or "")),
    )


def _need_of_user(subject: Subject, host: HostPieces, place: str | None) -> Need:
    trace = subject.analysis.trace
    for pattern, need in _USERS_NEEDS:
        if host.profile.share_in(pattern) > 0.5:
            return need
    if not trace.on_cpu:
        if _share_before_uploads(subject, host) > 0.5 and place:
            return Need.PREPARE_AHEAD
        if host.profile.share_in("^aten::") > 0.5:
            return Need.MOVE_OPS_TO_GPU
    if trace.frames.height:
        return Need.SPEED_UP_HOST_CODE if place else Need.MARK_HOST_CODE
    # Old files have a stack for each op, and none for the time between ops.
    return Need.MARK_HOST_CODE if trace.ops["source"].count() else Need.SEE_HOST_CODE


def _share_before_uploads(subject: Subject, host: HostPieces) -> float:
    launches = subject.analysis.trace.launches
    sizeable = pl.col("bytes").fill_null(_INPUT_BYTES) >= _INPUT_BYTES
    uploads = launches.filter(pl.col("direction") == Direction.TO_DEVICE, sizeable)["call"]
    following = pl.Series(subject.analysis.lanes.stretches.next_call[ints(host.pieces["stretch"])])
    length = ints(host.pieces["end_ns"] - host.pieces["start_ns"])
    return float(
        length[following.is_in(uploads.cast(pl.Int64).implode()).to_numpy()].sum() / length.sum()
    )


def _between(subject: Subject, host: HostPieces) -> str:
    """Without frames, the ops on either side say where the time lies."""
    analysis, stretch = subject.analysis, ints(host.pieces["stretch"])
    stretches = analysis.lanes.stretches
    last, upcoming = (
        analysis.sources.places_of(references(calls[stretch]))
        for calls in (stretches.last_call, stretches.next_call)
    )
    sides = pl.format(
        "between {} and {}",
        pl.lit(last).fill_null("the start"),
        pl.lit(upcoming).fill_null("the end"),
    )
    place, share = _holding_most(host.pieces.with_columns(sides=sides), "sides")
    return place if place and share > 0.5 else "between the launches, in no one place"


def _of_runtime(subject: Subject, host: HostPieces) -> Finding:
    call = shorten(host.pieces["place"][0], 40)
    return _finding(
        host,
        title=f"Repeated calls of {call} take the host's time",
        where=host.profile.place or call,
        action=subject.advise(Need.HOIST_CALL, call=call),
        remedy=f"calling {call} only once",
        activity=f"the host is in {call}",
        identity=("runtime", call),
    )


def _of_framework(subject: Subject, host: HostPieces) -> Finding:
    framework = subject.analysis.framework
    name = "PyTorch" if framework in (Framework.EAGER, Framework.COMPILED) else framework.value
    name = "the runtime" if framework == Framework.RUNTIME else name
    place, share = _holding_most(host.pieces, "place")
    spread = (
        f"in no one place; {format_share(share)} in {without_folders(place)}"
        if place
        else "in no one place"
    )
    known = list(_FRAMEWORKS_NEEDS)
    if framework in (Framework.VLLM, Framework.SGLANG):
        known.append((_IN_THE_MODEL, Need.CAPTURE))
    needs = (need for pattern, need in known if host.profile.share_in(pattern) > 0.5)
    need = next(needs, None) or _need_of_overhead(subject, host)
    compiles = need == Need.STOP_RECOMPILING
    cause = "Recompiling" if compiles else f"The overhead of {name} itself"
    finding = _finding(
        host,
        title=f"{cause} {_held_up(subject)}",
        where=place if place and share > 0.5 else host.profile.place or spread,
        action=subject.advise(need),
        remedy="compiling only once" if compiles else f"removing {name}'s overhead",
        activity=f"{name} {'compiles' if compiles else 'does its own work on the host'}",
        identity=("framework",),
    )
    least = changes.without_pieces(host.pieces).with_cuts(assumptions.LEAST_OVERHEAD_SHARE)
    return replace(finding, least=least, is_overhead=True)


def _need_of_overhead(subject: Subject, host: HostPieces) -> Need:
    analysis = subject.analysis
    if analysis.framework != Framework.JAX:
        return Need.LESS_OVERHEAD
    if host.profile.share_in(_PLACING) > _MUCH_PLACING:
        return Need.PLACE_ARGUMENTS
    # JAX marks some calls twice, one mark inside the other.
    jitted = analysis.trace.ops.filter(pl.col("name").str.starts_with(JITTED))
    starts, _ = intervals.union(*bounds(jitted))
    calls = subject.per_step(int(analysis.typical.holds(starts).sum()))
    return Need.FEWER_ARGUMENTS if round(calls) == 1 else Need.LESS_OVERHEAD


RULE = Rule("host-work", find, most=4)
