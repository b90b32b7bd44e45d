"""What the compiler makes of a chosen tile: its loads, its pipeline and its hand-over."""

import re

import pytest
from support.needs import library

from rooflight.gemm.kernel import checks
from rooflight.gemm.kernel.source import KernelOptions, render
from rooflight.gemm.plan.fit import Demands
from rooflight.gemm.plan.ranking import Request
from rooflight.gemm.plan.tiling import with_chosen_tile
from rooflight.gemm.plan.values import Kernel, Machine, Problem, Settings, Source, Tile
from rooflight.gemm.policy import Policy

UNITS = {"gfx90a": 104, "gfx942": 304, "gfx950": 256, "gfx1250": 256, "sm_90": 132}


def job(target, policy, problem):
    machine = Machine(target, UNITS[target], target, 1 if target in ("gfx90a", "sm_90") else 8)
    request = Request(problem, Source(Kernel(Tile(16, 16, 16))), machine, Settings())
    request = with_chosen_tile(request, policy, Demands())
    source = render(request, request.plan(policy).launch, KernelOptions())
    return checks.compile_job(source, target) | {"assembly": True}


@pytest.fixture(scope="module")
def compiled():
    library("torch")
    old = library("triton").__version__.startswith("3.6.")
    jobs = {
        (target, "static"): job(target, Policy.STREAM_K, Problem(5000, 5000, 1000))
        for target in UNITS
        if not (old and target == "gfx1250")
    }
    for target in ("gfx942", "sm_90"):
        jobs[target, "queue"] = job(target, Policy.STREAM_K_QUEUE, Problem(64, 64, 1000))
    # Left to itself, NVIDIA's assembler spills two registers of this small kernel.
    jobs["sm_90", "hybrid"] = job("sm_90", Policy.STREAM_K_HYBRID, Problem(4096, 1, 24))
    results = dict(zip(jobs, checks.run_jobs("compile", list(jobs.values()), 900), strict=True))
    assert not [result["error"] for result in results.values() if "error" in result]
    return results


def assembly(compiled, target, schedule="static"):
    return compiled[target, schedule]["kernels"][0]["assembly"]


def events(text, **patterns):
    """The names of the patterns that the instructions match, in order and without repeats."""
    either = "|".join(f"(?P<{name}>{pattern})" for name, pattern in patterns.items())
    names = " ".join(found.lastgroup for found in re.finditer(either, text))
    return re.sub(r"\b(\w+)( \1\b)+", r"\1", names)


def test_chosen_tiles_fit_without_spills(compiled):
    for (target, _), result in compiled.items():
        assert checks.judge_compiled(target, result)["passed"], target
        assert result["kernels"][0]["spills"] == 0, target


def test_loads_take_16_bytes_although_k_is_no_multiple_of_16(compiled):
    for target, _ in compiled:
        text = assembly(compiled, target)
        if target == "sm_90":
            assert set(re.findall(r"cp\.async\.c[ag].*\], (0x\w+)", text)) == {"0x10"}
            assert set(re.findall(r"ld\.global(?:\.cg)?\.(\S+)", text)) == {"v4.b32"}
        else:
            widths = set(re.findall(r"(?:buffer|global)_load_(?:async_to_lds_)?(\w+)", text))
            assert widths in ({"dwordx4"}, {"b128"}), target


def test_hopper_multiplies_while_it_copies(compiled):
    order = events(
        assembly(compiled, "sm_90"),
        multiply=r"wgmma\.mma_async\S+m64n256k16",
        one_in_flight=r"wgmma\.wait_group\S+ 1",
        copy=r"cp\.async\.cg",
        earlier_copies=r"cp\.async\.wait_group\s+[1-9]",
    )
    assert "earlier_copies multiply one_in_flight copy" in order


@pytest.mark.parametrize("schedule", ["static", "queue"])
def test_on_gfx942_every_wave_waits_for_its_stores_before_the_barrier(compiled, schedule):
    text = assembly(compiled, "gfx942", schedule)
    order = events(
        text,
        store_through=r"_store_dwordx4 .* sc0 sc1",
        wait=r"s_waitcnt vmcnt\(0\)",
        barrier=r"s_barrier",
        write_back=r"buffer_wbl2 sc1",
        atomic=r"_atomic_(?:swap|add)",
        invalidate=r"buffer_inv sc1",
    )
    assert "store_through wait barrier write_back wait atomic" in order
    assert "atomic wait invalidate" in order
    assert re.search(r"_load_dwordx[24] .* sc0 sc1", text)


@pytest.mark.parametrize(
    ("target", "wait"),
    [
        ("gfx90a", r"s_waitcnt vmcnt\(0\)"),
        ("gfx950", r"s_waitcnt vmcnt\(0\)"),
        ("gfx1250", "s_wait_storecnt 0x0"),
    ],
)
def test_the_other_amd_targets_wait_too(compiled, target, wait):
    if (target, "static") not in compiled:
        pytest.skip("needs Triton 3.7")
    order = events(
        assembly(compiled, target),
        store=r"(?:buffer|global)_store_",
        wait=rf"ASMSTART\s+{wait}",
        barrier=r"s_barrier",
        atomic=r"_atomic_swap",
    )
    assert "store wait barrier atomic" in order


@pytest.mark.parametrize(
    ("schedule", "protocol"),
    [
        ("static", ["store fence barrier release", "acquire barrier"]),
        ("queue", ["store fence barrier both barrier"]),
    ],
)
def test_on_hopper_a_release_follows_the_stores_and_an_acquire_leads_the_loads(
    compiled, schedule, protocol
):
    text = assembly(compiled, "sm_90", schedule)
    order = events(
        text,
        store=r"st\.global\.wt",
        fence=r"fence\.acq_rel\.gpu",
        barrier=r"bar\.sync",
        release=r"atom\.global\.gpu\.release",
        acquire=r"atom\.global\.gpu\.acquire",
        both=r"atom\.global\.gpu\.acq_rel",
    )
    assert all(steps in order for steps in protocol), order
    assert "ld.global.cg.v4" in text
