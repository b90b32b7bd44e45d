"""Every policy's launch for one GEMM, best first, and the JSON that describes them."""

from dataclasses import dataclass, replace
from typing import Any

from rooflight.core.documents import stamp
from rooflight.core.errors import RooflightError
from rooflight.core.schemas.gemm import PlanDocument, PlanEntry
from rooflight.gemm.plan.cost import Estimate, cost_model, estimate
from rooflight.gemm.plan.fit import Demands, generated_misfit
from rooflight.gemm.plan.grid import paper_grid
from rooflight.gemm.plan.launch import NoLaunchError, plan_launch, work_of
from rooflight.gemm.plan.values import Launch, Machine, Problem, Settings, Source, cdiv
from rooflight.gemm.policy import Policy


@dataclass(frozen=True, slots=True)
class Plan:
    launch: Launch
    estimate: Estimate


@dataclass(frozen=True, slots=True)
class Request:
    problem: Problem
    source: Source
    machine: Machine
    settings: Settings = Settings()  # noqa: RUF009

    def plan(self, policy: Policy) -> Plan:
        kernel = self.source.kernel
        if kernel.handwritten and policy is not self.source.policy:
            raise NoLaunchError(
                f"a handwritten kernel has only its own policy, {self.source.policy}",
                hint=f"Plan a generated kernel of the same size with --tile {kernel.tile}.",
            )
        launch = plan_launch(policy, self.problem, kernel, self.machine, self.settings)
        return Plan(launch, estimate(launch, kernel.tile.depth))

    def ranked(self, only: Policy | None = None) -> tuple[list[Plan], dict[Policy, str]]:
        """Plans, the simpler policy first where costs are equal, and why others have none."""
        plans: list[Plan] = []
        refusals: dict[Policy, RooflightError] = {}
        for policy in [only] if only else Policy:
            try:
                plans.append(self.plan(policy))
            except NoLaunchError as error:
                refusals[policy] = error
        if not plans:
            raise refusals[only or self.source.policy or Policy.ORDINARY]
        plans.sort(key=lambda plan: plan.estimate.cost)
        return plans, {policy: error.cause for policy, error in refusals.items()}

    def with_kernel(self, **changes: Any) -> "Request":
        return replace(
            self, source=replace(self.source, kernel=replace(self.source.kernel, **changes))
        )


def plan_document(request: Request, only: Policy | None = None) -> PlanDocument:
    plans, excluded = request.ranked(only)
    problem, source, machine = request.problem, request.source, request.machine
    work = work_of(problem, source.kernel, machine, request.settings)
    notes = list(source.notes)
    if generated_misfit(source.kernel.tile, problem, machine, Demands()):
        notes.append(
            "a library's own kernel may have this tile, but a Triton kernel of it does not fit, "
            "so `gemm kernel` refuses it; without --tile it chooses one"
        )
    return {
        **stamp(),
        "basis": "modelled",
        "cost_model": cost_model(work.depth),
        "problem": {"m": problem.m, "n": problem.n, "k": problem.k, "batch": problem.batch},
        "device": {
            "name": machine.name,
            "compute_units": machine.units,
            "chiplets": machine.chiplets,
        },
        "tile": str(source.kernel.tile),
        "tile_chosen": source.chosen is not None,
        "kernel": source.name,
        "solution": source.position,
        "current_policy": str(source.policy) if source.policy else None,
        "tiles": work.tiles,
        "iters_per_tile": work.iterations,
        "tile_waves": cdiv(work.tiles, machine.units),
        "paper_grid": paper_grid(work),
        "plans": [plan_entry(plan, source.kernel.occupancy) for plan in plans],
        "excluded": [{"policy": str(policy), "reason": why} for policy, why in excluded.items()],
        "notes": notes,
    }


def plan_entry(plan: Plan, occupancy: int) -> PlanEntry:
    launch = plan.launch
    return {
        "policy": str(launch.policy),
        "tiles": launch.tiles,
        "iters_per_tile": launch.iters_per_tile,
        "grid": launch.grid,
        "grid_dims": list(launch.grid_dims),
        "waves": cdiv(launch.grid, launch.units * occupancy),
        "utilisation": plan.estimate.utilisation,
        "reduction": launch.reduction,
        "queues": launch.queues,
        "words": list(launch.words.values),
        "word_names": list(launch.words.names),
        "workspace_bytes": launch.workspace_bytes,
        "flag_bytes": launch.flag_bytes,
        "cost": plan.estimate.cost,
        "work": [
            {"units": band.units, "whole": band.whole, "split": band.split}
            for band in plan.estimate.bands
        ],
        "notes": list(launch.notes),
    }
