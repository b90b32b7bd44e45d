"""Compile the tiles that `gemm kernel` chooses, and count those that spill or do not fit.

    python benchmarks/kernel_tiles.py [--cases 24] [--seed 0] [TARGET ...]

It needs the `kernels` extra and no GPU. The exit status is 1 if any kernel fails.
"""

import argparse
import random
from collections.abc import Iterator

from rooflight.gemm.kernel import checks
from rooflight.gemm.kernel.source import TRANSPOSES, KernelOptions, build_of, render
from rooflight.gemm.plan.fit import SHARED_BYTES, Demands
from rooflight.gemm.plan.ranking import Request
from rooflight.gemm.plan.tiling import with_chosen_tile
from rooflight.gemm.plan.values import Kernel, Machine, Problem, Settings, Source, Tile
from rooflight.gemm.policy import Policy

# Compute units and chiplets. Those of gfx1250 are a guess, and only steer the choice.
MACHINES = {
    "gfx90a": (104, 1),
    "gfx942": (304, 8),
    "gfx950": (256, 8),
    "gfx1250": (256, 8),
    "sm_80": (108, 1),
    "sm_90": (132, 1),
    "sm_100": (148, 1),
}
SIDES = (1, 16, 100, 384, 1000, 1024, 2048, 3001, 4096, 4096, 5000, 5120, 8192, 8192, 14336)
DEPTHS = (24, 64, 1000, 1000, 1001, 1024, 4096, 4096, 16384)


def cases(target: str, count: int, seed: int) -> Iterator[tuple[str, str]]:
    """A description and a module for each of some seeded requests."""
    draw = random.Random(f"{seed} {target}")
    units, chiplets = MACHINES[target]
    for _ in range(count):
        problem = Problem(draw.choice(SIDES), draw.choice(SIDES), draw.choice(DEPTHS))
        options = KernelOptions(
            draw.choice(("fp16", "bf16") * 2 + ("fp32",)), draw.choice(TRANSPOSES)
        )
        policy = draw.choice([None, Policy.STREAM_K, *Policy])
        kernel = Kernel(Tile(16, 16, 16), atomic=draw.random() < 0.15, stealing=draw.random() < 0.2)
        machine = Machine(target, units, target, chiplets)
        request = Request(problem, Source(kernel), machine, Settings())
        request = with_chosen_tile(
            request, policy, Demands(options.element_bytes, options.transposes)
        )
        launch = request.ranked(policy)[0][0].launch
        tile, warps, stages = build_of(request, options)
        yield (
            f"{problem.m}x{problem.n}x{problem.k} {options.dtype} {options.transposes} "
            f"{launch.policy} {launch.reduction}: {tile}, {warps} warps, {stages} stages",
            render(request, launch, options),
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=list(MACHINES))
    parser.add_argument("--cases", type=int, default=24)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    failures = 0
    for target in arguments.targets:
        described = list(cases(target, arguments.cases, arguments.seed))
        jobs = [checks.compile_job(source, target) for _, source in described]
        results = checks.run_jobs("compile", jobs, 60 * len(jobs))
        passed = most_shared = 0
        for (description, _), result in zip(described, results, strict=True):
            kernels = result.get("kernels", [])
            spills = sum(kernel["spills"] for kernel in kernels)
            shared = max((kernel["shared_bytes"] for kernel in kernels), default=0)
            most_shared = max(most_shared, shared)
            if checks.judge_compiled(target, result)["passed"] and not spills:
                passed += 1
            else:
                fault = result.get("error") or f"{spills} spills, {shared:,} shared bytes"
                print(f"  {target} {description}: {fault}")
        failures += len(jobs) - passed
        print(
            f"{target}: {passed} of {len(jobs)} fit without spills, in at most {most_shared:,} "
            f"of {SHARED_BYTES[target]:,} shared bytes",
            flush=True,
        )
    return int(failures > 0)


if __name__ == "__main__":
    raise SystemExit(main())
