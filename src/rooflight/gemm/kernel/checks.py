"""Verifying, compiling and timing a generated module, each in a worker process."""

import importlib.util
import json
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from rooflight.core.errors import RooflightError, import_extra
from rooflight.core.processes import python_module, run_to_end
from rooflight.core.schemas.gemm import Compiled
from rooflight.core.scratch import require_space, scratch_folder
from rooflight.gemm.kernel.source import launch_fields
from rooflight.gemm.plan.fit import SHARED_BYTES
from rooflight.gemm.plan.ranking import Request
from rooflight.gemm.plan.values import Launch, Problem, Settings
from rooflight.gemm.policy import Policy, quoted

Job = dict[str, Any]

# The interpreter takes about 10 ms for an iteration of a tile.
_MOST_INTERPRETED_ITERATIONS = 1000


class Target(NamedTuple):
    backend: str
    arch: str | int
    warp_size: int


TARGETS = {
    "gfx90a": Target("hip", "gfx90a", 64),
    "gfx942": Target("hip", "gfx942", 64),
    "gfx950": Target("hip", "gfx950", 64),
    "gfx1250": Target("hip", "gfx1250", 32),
    "sm_80": Target("cuda", 80, 32),
    "sm_90": Target("cuda", 90, 32),
    "sm_100": Target("cuda", 100, 32),
}


def parse_targets(listed: Sequence[str]) -> list[str]:
    names = [name.strip().lower() for item in listed for name in item.split(",")]
    for name in names:
        if name not in (*TARGETS, "all"):
            raise RooflightError(
                f"unknown target {quoted(name)}", hint=f"Give all, or any of {', '.join(TARGETS)}."
            )
    return list(TARGETS if "all" in names else dict.fromkeys(names))


def compile_job(source: str, target: str) -> Job:
    return {"source": source, "target": target, "gpu": TARGETS[target]}


def judge_compiled(target: str, result: Job) -> Compiled:
    limit = SHARED_BYTES[target]
    fits = all(kernel["shared_bytes"] <= limit for kernel in result.get("kernels", ()))
    passed = fits and "error" not in result
    compiled: Compiled = {
        "target": target,
        "passed": passed,
        "shared_limit_bytes": limit,
        "kernels": result.get("kernels", []),
    }
    return {**compiled, "error": result["error"]} if "error" in result else compiled


def verify_job(source: str, request: Request, launch: Launch, alpha: float, beta: float) -> Job:
    """The planned launch, and small ragged ones that take each path of the same kernel."""
    tile = request.source.kernel.tile
    too_slow = max(launch.tiles * launch.iters_per_tile, launch.grid) > _MOST_INTERPRETED_ITERATIONS
    planned = launch_fields(request.problem, launch, tile)
    cases = [{"name": "planned", "launch": planned, "needs_gpu": too_slow, "beta": beta}]
    # As --bench calls it.
    cases.append(
        cases[0] | {"name": "planned, in a graph", "needs_gpu": True, "beta": 0, "graph": True}
    )
    # Twelve tiles of five iterations, with a remainder on every side.
    problem = request.problem
    ragged = Problem(
        2 * tile.m + _remainder(tile.m // 3, problem.m),
        tile.n + _remainder(tile.n // 2, problem.n),
        4 * tile.depth + _remainder(0, problem.k),
        2,
    )
    for number, (name, settings) in enumerate(_paths(launch).items()):
        small = replace(request, problem=ragged, settings=settings).plan(launch.policy).launch
        fields = launch_fields(ragged, small, tile)
        unused_c = number % 2  # beta 0 must not read C
        cases.append(
            {"name": name, "launch": fields, "needs_gpu": False, "beta": 0 if unused_c else beta}
        )
    return {"source": source, "cases": [case | {"alpha": alpha} for case in cases]}


def _remainder(about: int, planned_side: int) -> int:
    """A multiple of 8 if the planned side is one, so that both kernels load in the same way."""
    return about + 1 if planned_side % 8 else about // 8 * 8 + 8


def _paths(launch: Launch) -> dict[str, Settings]:
    if not launch.policy.stream_k:
        return {"ragged": Settings(fixed_grid=5), "ragged, beta 0": Settings(fixed_grid=13)}
    paths = {}
    if launch.reduction == "parallel":
        paths["ragged, 3 parts a tile"] = Settings(fixed_grid=37, reduction="parallel")
    elif launch.policy is not Policy.STREAM_K_QUEUE:
        paths["ragged, whole and split tiles"] = Settings(fixed_grid=5)
        paths["ragged, many pieces a tile"] = Settings(fixed_grid=41)
        paths["ragged, tiles cut alike"] = Settings(fixed_grid=24, uniform_order=True)
    if launch.policy.has_queue:
        paths["ragged, from the queue"] = Settings(fixed_grid=5, split_tiles=3, force_queue=True)
    return paths


def run_jobs(
    task: Literal["verify", "compile", "bench"], jobs: Sequence[Job], time_limit: float
) -> list[Job]:
    """A result for each job. One that failed or ran out of time has the key `error`."""
    if sys.platform != "linux" and importlib.util.find_spec("triton") is None:
        raise RooflightError(
            "checking a kernel needs Triton, which is built for Linux only",
            hint="Leave out --verify, --target and --bench to write the kernel unchecked.",
        )
    for package in ("torch", "triton"):
        if importlib.util.find_spec(package) is None:
            import_extra(package, "kernels")
    with scratch_folder() as folder:
        listed, results = Path(folder, "jobs.json"), Path(folder, "results.json")
        paths = [Path(folder, f"generated_gemm_{number}.py") for number in range(len(jobs))]
        for job, path in zip(jobs, paths, strict=True):
            path.write_text(job["source"], "utf-8")
        located = [job | {"path": str(path)} for job, path in zip(jobs, paths, strict=True)]
        listed.write_text(json.dumps(located), "utf-8")
        try:
            ended = run_to_end(
                python_module(f"{__package__}.worker", task, listed, results),
                environment={"TMPDIR": str(folder)},
                time_limit=time_limit,
                whole_group=True,
            )
        except TimeoutError:
            return [{"error": f"stopped at the time limit of {time_limit:g} s"} for _ in jobs]
        require_space(folder)
        if not results.exists():
            return [{"error": f"ended with status {ended.status}: {ended.last_line}"} for _ in jobs]
        return list(json.loads(results.read_text("utf-8")))
