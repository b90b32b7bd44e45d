"""`gemm kernel`: choose a launch, write its module, and run the checks that were asked for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from rooflight.core.documents import stamp
from rooflight.core.errors import RooflightError
from rooflight.core.schemas.gemm import Compiled, KernelDocument, Timed, Verified
from rooflight.gemm.kernel import checks
from rooflight.gemm.kernel.source import KernelOptions, build_of, render
from rooflight.gemm.plan.fit import Demands, block_of, generated_misfit
from rooflight.gemm.plan.ranking import Request, plan_entry
from rooflight.gemm.policy import Policy


@dataclass(frozen=True, slots=True)
class Checks:
    targets: Sequence[str] = ()
    verify: bool = False
    bench: bool = False
    alpha: float = 1.5
    beta: float = -0.5
    # In seconds, for verifying, for timing and for each target.
    time_limit: float = 300

    def __post_init__(self) -> None:
        if not (math.isfinite(self.alpha + self.beta) and 0 < self.time_limit <= 86400):
            raise RooflightError(
                "alpha and beta must be finite, and the time limit above 0 and within a day"
            )


def demands_of(options: KernelOptions, wanted: Checks) -> Demands:
    targets = tuple(checks.parse_targets(wanted.targets))
    return Demands(
        options.element_bytes, options.transposes, targets, options.warps, options.stages
    )


def build_kernel(
    request: Request, policy: Policy | None, options: KernelOptions, wanted: Checks
) -> KernelDocument:
    """The module's text under `source`, its plan, and the results. Without a policy, the best."""
    targets = checks.parse_targets(wanted.targets)
    # Whatever the library's own kernel is like, ours is generated and has float32 partials.
    request = request.with_kernel(handwritten=False, partial_element_bytes=4)
    plan = request.ranked(policy)[0][0]
    tile, warps, stages = build_of(request, options)
    # The kernel is for the device. Whether it also fits a --target is for that check to say.
    demands = Demands(options.element_bytes, options.transposes, stages=stages)
    if misfit := generated_misfit(tile, request.problem, request.machine, demands):
        raise misfit
    source = render(request, plan.launch, options)
    block = block_of(tile, options.element_bytes)
    notes = [*request.source.notes, *plan.launch.notes]
    if (block.m, block.n) != (tile.m, tile.n):
        notes.append(f"Triton pads the tile to {block.m}x{block.n}, and computes the padding too")
    if not demands.wide_loads(request.problem):
        notes.append("rows of A or B are no multiple of 16 bytes, so loads are narrow and slow")
    if plan.launch.reduction == "atomic" and options.dtype != "fp32":
        notes.append("this kernel adds into an fp32 buffer, which the launcher then converts")

    timed: Timed | None = None
    verified: Verified | None = None
    compiled: list[Compiled] = []
    if wanted.bench:
        timed = cast(Timed, checks.run_jobs("bench", [{"source": source}], wanted.time_limit)[0])
        if timed == {"ran_on": None}:
            raise RooflightError(
                "--bench needs a GPU, and PyTorch sees none",
                hint="Without one, --verify runs in Triton's interpreter and --target compiles.",
            )
    if wanted.verify:
        job = checks.verify_job(source, request, plan.launch, wanted.alpha, wanted.beta)
        (result,) = checks.run_jobs("verify", [job], wanted.time_limit)
        verified = cast(Verified, {"passed": False, "cases": [], **result})
    if targets:
        jobs = [checks.compile_job(source, target) for target in targets]
        results = checks.run_jobs("compile", jobs, wanted.time_limit * len(jobs))
        compiled = list(map(checks.judge_compiled, targets, results))
    problem = request.problem
    passed = all(target["passed"] for target in compiled) and (not verified or verified["passed"])
    return {
        **stamp(),
        "passed": passed and "error" not in (timed or ()),
        "tile": str(tile),
        "tile_chosen": request.source.chosen is not None,
        "warps": warps,
        "stages": stages,
        "problem": {"m": problem.m, "n": problem.n, "k": problem.k, "batch": problem.batch},
        "device": request.machine.name,
        "dtype": options.dtype,
        "transposes": options.transposes,
        "plan": plan_entry(plan, request.source.kernel.occupancy),
        "verify": verified,
        "bench": timed,
        "targets": compiled,
        "notes": notes,
        "source": source,
        "output": None,
    }
