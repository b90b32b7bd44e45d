"""`gemm plan` and `kernel`."""

import os
from dataclasses import dataclass, replace
from typing import Any

from rooflight._api.gemm import launch_request
from rooflight._api.tools.outcome import Outcome
from rooflight.core.errors import RooflightError
from rooflight.core.files import write_file
from rooflight.core.schemas.gemm import KernelDocument, PlanDocument
from rooflight.devices import load_device
from rooflight.gemm.kernel.build import Checks, build_kernel, demands_of
from rooflight.gemm.kernel.source import KernelOptions
from rooflight.gemm.plan.environment import settings_from
from rooflight.gemm.plan.fit import Demands, generated_misfit
from rooflight.gemm.plan.ranking import Request, plan_document
from rooflight.gemm.plan.tiling import with_chosen_tile
from rooflight.gemm.plan.values import Machine, Problem
from rooflight.gemm.policy import Policy, parse_policy
from rooflight.report.tools.gemm import kernel_text, plan_text

__all__ = ["Checks", "KernelOptions", "Launch", "plan_launches", "write_kernel"]


@dataclass(frozen=True)
class Launch:
    """A launch as the user describes it. In the two mappings, None stands for not given."""

    # M, N, K and the batch.
    sizes: tuple[int, int, int, int]
    device: str
    chiplets: int | None
    tile: str | None
    kernel: str | None
    library: str | None
    solution: int | None
    policy: str | None
    # Fields of `Settings`, which overrule the environment, and fields of `Kernel`.
    settings: dict[str, Any]
    kernel_changes: dict[str, Any]

    def only(self) -> Policy | None:
        return None if self.policy is None else parse_policy(self.policy)

    def request(self, demands: Demands, **changes: Any) -> Request:
        settings, notes = settings_from(os.environ, **self.settings)
        problem = Problem(*self.sizes)
        machine = Machine.of(load_device(self.device), self.chiplets)
        request = launch_request(
            problem, machine, settings, self.tile, self.kernel, self.library, self.solution
        )
        source = replace(request.source, notes=(*request.source.notes, *notes))
        changes |= self.kernel_changes
        given = {name: value for name, value in changes.items() if value is not None}
        request = replace(request, source=source).with_kernel(**given)
        if self.tile is None and self.kernel is None and self.library is None:
            return with_chosen_tile(request, self.only(), demands)
        return request


def plan_launches(launch: Launch, html: str | None, *, library_tile: bool) -> Outcome[PlanDocument]:
    request = launch.request(Demands())
    misfit = generated_misfit(
        request.source.kernel.tile, request.problem, request.machine, Demands()
    )
    if misfit and launch.tile is not None and not library_tile:
        raise RooflightError(
            misfit.cause,
            hint="Use a smaller tile, or leave out --tile to have one chosen. A library's kernel "
            "can hold more: to plan one, add --library-tile, or give --kernel NAME instead.",
        )
    document = plan_document(request, launch.only())
    if html is not None:
        from rooflight.report.html import render

        write_file(html, render("gemm_plan.html", plan=document))
    return Outcome(plan_text(document), document)


def write_kernel(
    launch: Launch, options: KernelOptions, checks: Checks, output: str | None, *, stealing: bool
) -> Outcome[KernelDocument]:
    """Without an output or a check, the text is the module itself."""
    request = launch.request(demands_of(options, checks), stealing=stealing or None)
    result = build_kernel(request, launch.only(), options, checks)
    if output is not None:
        write_file(output, result["source"])
    result["output"] = output
    only_source = not (output or checks.targets or checks.verify or checks.bench)
    return Outcome(result["source"].rstrip() if only_source else kernel_text(result), result)
