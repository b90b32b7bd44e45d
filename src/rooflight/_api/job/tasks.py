"""What a worker does with one rank's trace. It sends back a summary, never the trace."""

import pickle
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from rooflight._api.report import Report, analyze
from rooflight.analysis.analysis import Analysis
from rooflight.analysis.fixes.pricing import Price, price
from rooflight.analysis.ranks.collectives import find_collectives
from rooflight.analysis.ranks.summary import Failure, Fix, Summary
from rooflight.analysis.replay.edit import Edit
from rooflight.core.copies import Copy, copies_so_far, keeping_copies
from rooflight.core.errors import RooflightError, out_of_memory
from rooflight.core.version import __version__
from rooflight.costs.registry import user_models
from rooflight.findings.job.spare import family_of, pooled_fixes, unlisted_fixes
from rooflight.findings.ranking import Ranked
from rooflight.report.trace.findings import finding_json
from rooflight.report.trace.verdict import host_activities

Result = TypeVar("Result")

_KEPT_OPS = 64
_KEPT_NAME = 200


@dataclass(frozen=True)
class Setup:
    """The same for every rank."""

    # For `analyze`.
    options: dict[str, Any]
    # The user's cost models, pickled by value: a worker cannot import a script or a notebook.
    models: bytes | None
    version: str
    # What has been unpacked or piped in, so that no worker does it again.
    copies: dict[str, Copy]


def make_setup(options: dict[str, Any]) -> Setup:
    if not user_models:
        return Setup(options, None, __version__, copies_so_far())
    import cloudpickle

    try:
        return Setup(options, cloudpickle.dumps(user_models), __version__, copies_so_far())
    except Exception as error:
        raise RooflightError(
            f"a cost model of yours cannot be sent to the workers: {error}",
            hint="Define it in a module that they can import.",
        ) from error


def summarise(path: str, setup: Setup) -> Summary | Failure:
    return _with_report(path, setup, lambda report: _summary(path, report))


def replay(path: str, setup: Setup, edit: Edit) -> Price | Failure:
    """What this change to the rank's trace would save."""
    return _with_report(path, setup, lambda report: price(report._analysis, edit))


def _with_report(path: str, setup: Setup, use: Callable[[Report], Result]) -> Result | Failure:
    if setup.version != __version__:
        reason = f"its worker has Rooflight {__version__}, not {setup.version}"
        return Failure(path, reason, "Install the same version on every worker.")
    try:
        _adopt(setup.models)
        with keeping_copies(setup.copies):
            return use(analyze(path, **setup.options))
    except RooflightError as error:
        other_file = error.path if error.path != path else None
        reason = ": ".join(filter(None, [other_file, error.place, error.cause]))
        return Failure(path, reason, error.hint)
    except MemoryError:
        lack = out_of_memory()
        return Failure(path, lack.cause, lack.hint)
    except Exception as error:  # noqa: BLE001 (one rank must not lose the rest)
        hint = "Run `rooflight report` on this file alone to see where."
        return Failure(path, f"its analysis failed with {error!r}", hint)


def _adopt(pickled: bytes | None) -> None:
    """A cluster's worker outlives a job, so an earlier job's models have to go."""
    models = pickle.loads(pickled) if pickled else {}
    user_models.update(models)
    for name in user_models.keys() - models.keys():
        user_models.pop(name, None)


def _fix(analysis: Analysis, ranked: Ranked, *, is_listed: bool, is_pooled: bool = False) -> Fix:
    finding, entry, gains = ranked.finding, finding_json(analysis, ranked), analysis.gains
    del entry["op_rows"]
    entry["action"] = finding.action
    edit = finding.edit or Edit()
    removed = gains.stalled_ns if finding.one_off_ns else gains.host_time_removed_ns(edit)
    changed = analysis.work.message_of[np.append(edit.resized, edit.removed)]
    return Fix(
        entry,
        key=(ranked.rule, *finding.identity),
        family=family_of(ranked.candidate),
        is_listed=is_listed,
        is_pooled=is_pooled,
        shortens_collectives=bool((changed >= 0).any()),
        host_removed_us=removed / 1000,
    )


def _summary(path: str, report: Report) -> Summary:
    analysis, document, ranking = report._analysis, report._document, report._ranking
    listed = [_fix(analysis, ranked, is_listed=True) for ranked in ranking.findings]
    spare = [
        _fix(analysis, ranked, is_listed=False) for ranked in unlisted_fixes(analysis, ranking)
    ]
    for ranked in pooled_fixes(analysis, ranking):
        spare.append(_fix(analysis, ranked, is_listed=False, is_pooled=True))
    op_us: dict[str, float] = defaultdict(float)
    for op in document["ops"]:
        if op["family"] != "collective":
            op_us[op["name"][:_KEPT_NAME]] += op["typical_us"] / analysis.typical.count
    return Summary(
        path=path,
        report={
            "trace": document["trace"],
            "device": document["device"],
            "verdict": document["verdict"],
            "totals": document["totals"],
            "budget": document["budget"],
            "step_budget": document["step_budget"],
            "unexplained": document["unexplained"],
            "not_checked": document["not_checked"],
            "findings": [fix.entry for fix in listed],
        },
        fixes=[*listed, *spare],
        host_activities=host_activities(ranking),
        host_us=analysis.replay.host_ns(Edit()) / 1000 if analysis.has_host_timeline else 0.0,
        warnings=report._notices,
        step_names=tuple(step["name"] for step in document["steps"]),
        op_us=dict(sorted(op_us.items(), key=lambda item: -item[1])[:_KEPT_OPS]),
        collectives=find_collectives(analysis),
    )
