"""The results of `gemm plan` and `kernel` as terminal text."""

from rooflight.core.schemas.gemm import (
    Compiled,
    KernelDocument,
    PlanDocument,
    PlanEntry,
    Sizes,
    Timed,
    Verified,
    Work,
)
from rooflight.core.terminal import table, width
from rooflight.core.text import counted, format_bytes, format_share
from rooflight.report.tools.gemm_lines import bullets, wrapped

_BAR, _BESIDE_THE_BAR = 44, 30


def _shape(problem: Sizes) -> str:
    batch = f", batch {problem['batch']:,}" if problem["batch"] > 1 else ""
    return f"{problem['m']} x {problem['n']} x {problem['k']}{batch}"


def plan_text(document: PlanDocument) -> str:
    device, plans = document["device"], document["plans"]
    current = document["current_policy"]
    shape, tiles, units = _shape(document["problem"]), document["tiles"], device["compute_units"]
    lines = wrapped(f"GEMM {shape} on {device['name']}, tile {document['tile']} (modelled)")
    lines += wrapped(
        f"{counted(tiles, 'tile')} of {counted(document['iters_per_tile'], 'iteration')}: "
        f"{tiles / units:.2f} waves on {counted(units, 'compute unit')}"
    )
    rows: list[list[object]] = [
        ["Policy", "Grid", "Waves", "Busy", "Reduction", "Workspace", "Cost"]
    ]
    rows += [
        [
            plan["policy"] + (" *" if plan["policy"] == current else ""),
            plan["grid"],
            plan["waves"],
            format_share(plan["utilisation"]),
            plan["reduction"],
            format_bytes(plan["workspace_bytes"]),
            f"{plan['cost']:,.1f}".removesuffix(".0"),
        ]
        for plan in plans
    ]
    lines += ["", *table(rows, "< > > > < > >")]
    if any(plan["policy"] == current for plan in plans):
        lines.append("* the kernel's own policy")
    lines += ["", *wrapped("Iterations per compute unit:  # whole tiles   = split tiles   . idle")]
    longest = max(plan["work"][0]["whole"] + plan["work"][0]["split"] for plan in plans)
    for plan in plans:
        lines += [plan["policy"], *_bars(plan["work"], longest), *_launch_details(plan)]
    notes = [f"{one['policy']}: {one['reason']}" for one in document["excluded"]]
    notes += document["notes"]
    notes.append(f"the Stream-K paper's model would pick a grid of {document['paper_grid']}")
    return "\n".join([*lines, "", *wrapped(f"Cost: {document['cost_model']}."), *bullets(notes)])


def _bars(work: list[Work], longest: int) -> list[str]:
    """A line for the units whose bars look the same. The dots end with the launch."""
    full = min(_BAR, max(width() - _BESIDE_THE_BAR, 10))

    def cells(iterations: int) -> int:
        return iterations and max(1, round(full * iterations / longest))

    end = cells(work[0]["whole"] + work[0]["split"])
    alike: dict[str, list[Work]] = {}
    for band in work:
        bar = ("#" * cells(band["whole"])).ljust(cells(band["whole"] + band["split"]), "=")
        alike.setdefault(bar.ljust(end, "."), []).append(band)
    rows = []
    for bar, bands in alike.items():
        totals = sorted({band["whole"] + band["split"] for band in bands})
        amount = f"{totals[0]:,}" + (f"-{totals[-1]:,}" if len(totals) > 1 else "")
        units = counted(sum(band["units"] for band in bands), "unit")
        rows.append([units, bar, amount])
    return table(rows, f">13 <{full} <")


def _launch_details(plan: PlanEntry) -> list[str]:
    details = list(plan["notes"])
    if plan["words"]:
        words = (f"{word:#x}" if word >= 2**24 else str(word) for word in plan["words"])
        queues = f", from {counted(plan['queues'], 'queue')}" if plan["queues"] else ""
        details.insert(0, f"words {' '.join(words)}{queues}")
    if plan["grid_dims"][1:] != [1, 1]:
        details.insert(0, f"grid {' x '.join(map(str, plan['grid_dims']))}")
    return [line for detail in details for line in wrapped(detail, " " * 15, " " * 15)]


def kernel_text(result: KernelDocument) -> str:
    plan = result["plan"]
    lines = wrapped(
        (f"Wrote {result['output']}: " if result["output"] else "")
        + f"{plan['policy']}, tile {result['tile']}, {result['dtype']}, grid {plan['grid']:,}, "
        f"reduction {plan['reduction']}"
    )
    lines += bullets(result["notes"])
    if result["verify"]:
        lines += ["", *_verified(result["verify"])]
    if result["targets"]:
        lines += ["", *_compiled(result["targets"])]
    if (bench := result["bench"]) and "error" in bench:
        lines += ["", *wrapped(f"FAILED to time it: {bench['error']}")]
    elif bench:
        lines += ["", *_timed(bench)]
    return "\n".join(lines)


def _timed(bench: Timed) -> list[str]:
    sides = {
        "this kernel": (bench["kernel_us"], bench["kernel_tflops"], bench["kernel_host_us"]),
        "torch.matmul": (
            bench["torch_matmul_us"],
            bench["torch_matmul_tflops"],
            bench["torch_matmul_host_us"],
        ),
    }
    rows = [["", "Device time", "TFLOP/s", "Host time"]]
    rows += [
        [side, f"{device_us:,.1f} us", f"{tflops:,.1f}", f"{host_us:,.1f} us"]
        for side, (device_us, tflops, host_us) in sides.items()
    ]
    return [
        *wrapped(f"One call on {bench['ran_on']}, medians of {bench['samples']}:"),
        *table(rows, "< > > >"),
        f"This kernel runs at {bench['speedup']:.2f} times the speed of torch.matmul.",
    ]


def _verified(verify: Verified) -> list[str]:
    if "error" in verify:
        return wrapped(f"FAILED to verify: {verify['error']}")
    interpreted = verify["ran_on"] == "interpreter"
    place = (
        "in Triton's interpreter, which cannot show races"
        if interpreted
        else f"on {verify['ran_on']}"
    )
    rows = [["Launch", "Shape", "Runs", "Error", ""]]
    for case in verify["cases"]:
        error = "not finite" if case["max_error"] is None else f"{case['max_error']:.2g}"
        shape = _shape(case["shape"]).replace(" x ", "x")
        verdict = "ok" if case["passed"] else "FAILED"
        rows.append([case["name"], shape, f"{case['runs']:,}", error, verdict])
    lines = [f"Against float64, {place}:", *table(rows, "< < > > <")]
    lines += bullets(
        f"{case['name']}: {case['failed_runs']:,} of {counted(case['runs'], 'run')} failed "
        f"({', '.join(case['faults'])})"
        for case in verify["cases"]
        if not case["passed"]
    )
    if all(case["name"] != "planned" for case in verify["cases"]):
        lines.append("The planned shape itself is too large to interpret; it needs a GPU.")
    return lines


def _compiled(targets: list[Compiled]) -> list[str]:
    rows: list[list[object]] = [
        ["Target", "Kernel", "Registers", "Spills", "Shared bytes", "Matrix ops"]
    ]
    notes = []
    for target in targets:
        name = target["target"]
        for kernel in target["kernels"]:
            figures = (
                kernel["registers"],
                kernel["spills"],
                kernel["shared_bytes"],
                kernel["matrix_instructions"],
            )
            rows.append([name, kernel["name"], *("-" if n is None else n for n in figures)])
        if "error" in target:
            notes.append(f"FAILED to compile for {name}: {target['error']}")
        elif not target["passed"]:
            notes.append(
                f"FAILED: {name} has {target['shared_limit_bytes']:,} bytes of shared memory; "
                "use fewer --stages or a smaller tile"
            )
    if any(kernel["spills"] for target in targets for kernel in target["kernels"]):
        notes.append("spilled registers cost time: try a smaller tile, or more --warps")
    return ["Compiled, not run:", *table(rows, "< < > > > >"), *bullets(notes)]
