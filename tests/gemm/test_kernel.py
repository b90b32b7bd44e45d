"""Generated kernels. Each worker process costs seconds, so every one gets a batch of jobs."""

import ast
import itertools
import subprocess
import sys

import pytest
from support.needs import library

from rooflight.gemm.kernel import checks
from rooflight.gemm.kernel.source import DTYPES, TRANSPOSES, KernelOptions, render
from rooflight.gemm.plan.ranking import Request
from rooflight.gemm.plan.values import Kernel, Machine, Problem, Settings, Source, Tile
from rooflight.gemm.policy import Policy
from rooflight.report.tools.gemm import _timed

PARALLEL = {"reduction": "parallel", "fixed_grid": 20}
# A policy, what is special about the kernel, and the settings.
VARIANTS = [
    *((policy, {}, {"fixed_grid": 4}) for policy in Policy),
    (Policy.ORDINARY, {"split_k": 3}, {}),
    (Policy.ORDINARY, {"split_k": 7, "atomic": True}, {}),
    (Policy.DATA_PARALLEL, {"args_version": 1}, {}),
    (Policy.STREAM_K, {}, PARALLEL),
    (Policy.STREAM_K, {"atomic": True}, {"fixed_grid": 4, "full_tiles": 0}),
    (Policy.STREAM_K_QUEUE, {"atomic": True, "stealing": True}, {"split_tiles": 6}),
    (Policy.STREAM_K_HYBRID, {"stealing": True}, PARALLEL),
]
SMALL = ["70", "50", "110", "--device", "MI300X", "--tile", "32x32x16"]


@pytest.fixture(autouse=True)
def _needs_triton():
    library("torch")
    library("triton")


def generated(policy, problem, tile, options, kernel=(), settings=()):
    machine = Machine("MI300X", 304, "gfx942", 8)
    source = Source(Kernel(tile, **dict(kernel)))
    request = Request(problem, source, machine, Settings(**dict(settings)))
    launch = request.plan(policy).launch
    return render(request, launch, options), request, launch


def verify_job(*arguments):
    return checks.verify_job(*generated(*arguments), alpha=1.5, beta=-0.5)


def test_every_kernel_matches_a_float64_product_on_ragged_shapes():
    # Twelve variants, so that each meets another pair of type and layout.
    layouts = zip(itertools.cycle(DTYPES), itertools.cycle(TRANSPOSES))
    jobs = [
        verify_job(policy, Problem(70, 50, 110), Tile(24, 32, 16), KernelOptions(*layout), *rest)
        for (policy, *rest), layout in zip(VARIANTS, layouts, strict=False)
    ]
    for k, depth in ((0, 16), (1, 16), (50, 24)):  # the last tile's depth is not a block's
        job = verify_job(
            Policy.STREAM_K,
            Problem(1, 300, k),
            Tile(16, 16, depth),
            KernelOptions("fp32"),
            {},
            {"fixed_grid": 7},
        )
        jobs.append(job | {"cases": job["cases"][:1]})
    # A large tile is added up and stored in pieces, of which the last is cut short here.
    large = Problem(130, 420, 48), Tile(128, 224, 16), KernelOptions()
    job = verify_job(Policy.STREAM_K, *large, {}, {"fixed_grid": 5})
    jobs.append(job | {"cases": job["cases"][:1]})
    for job, result in zip(jobs, checks.run_jobs("verify", jobs, 600), strict=True):
        assert result.get("passed"), (job["source"][:100], result)
        assert len(result["cases"]) >= sum(not case["needs_gpu"] for case in job["cases"])


def test_verifying_catches_a_lost_partial_and_stops_a_kernel_that_hangs():
    job = verify_job(
        Policy.STREAM_K,
        Problem(40, 20, 70),
        Tile(16, 16, 16),
        KernelOptions("bf16"),
        {},
        {"fixed_grid": 4},
    )
    job["cases"] = job["cases"][:1]

    def broken(old, new):
        assert old in job["source"]
        return job | {"source": job["source"].replace(old, new)}

    lossy = broken("group + 1, peer + 1, FORM", "group + 1, peer, FORM")
    # Memory that happens to hold the right values must not hide a store that is missing.
    unwritten = broken(
        "tl.store(block, sums[panel], mask=exists,", "tl.store(block, 0, mask=False,"
    )
    littering = broken("flags + peer, 0, sem", "flags + peer, 1, sem")
    repeated = job | {"cases": [job["cases"][0] | {"repeats": (2, 2)}]}
    results = checks.run_jobs("verify", [lossy, unwritten, littering, repeated], 600)
    assert [(result["passed"], result["cases"][0]["faults"]) for result in results] == [
        (False, ["wrong values"]),
        (False, ["not finite"]),
        (False, ["flags left set"]),
        (True, []),
    ]
    assert results[-1]["cases"][0]["runs"] == 4
    stuck = broken("tl.atomic_xchg(flags + group, 1,", "tl.atomic_xchg(flags + group, 0,")
    assert checks.run_jobs("verify", [stuck], 4) == [{"error": "stopped at the time limit of 4 s"}]


@pytest.mark.parametrize("target", ["gfx90a", "gfx942", "gfx950", "gfx1250", "sm_90"])
def test_all_five_policies_compile_to_matrix_instructions(target):
    # The other reductions and types take turns, a few on each target.
    turn = ["gfx90a", "gfx942", "gfx950", "gfx1250", "sm_90"].index(target)
    cases = [(variant, KernelOptions()) for variant in VARIANTS[:5]]
    cases += [
        (variant, KernelOptions(["bf16", "fp32"][turn % 2], "NT"))
        for variant in VARIANTS[5 + turn :: 5]
    ]
    sources = [
        generated(policy, Problem(192, 128, 224), Tile(64, 64, 32), options, *rest)[0]
        for (policy, *rest), options in cases
    ]
    jobs = [checks.compile_job(source, target) for source in sources]
    family = {"gfx1250": "v_wmma", "sm_90": "wgmma"}.get(target, "v_mfma")
    triton = tuple(map(int, library("triton").__version__.split(".")[:2]))
    results = checks.run_jobs("compile", jobs, 900)
    if target == "gfx1250" and triton < (3, 7):
        assert all("needs Triton 3.7" in result["error"] for result in results)
        return
    for (_, options), result in zip(cases, results, strict=True):
        assert checks.judge_compiled(target, result)["passed"], result
        (main,) = (one for one in result["kernels"] if one["name"] == "gemm_kernel")
        if (target, options.dtype, triton) == ("gfx1250", "fp32", (3, 7)):
            assert main["matrix_instruction"] is None  # that release multiplies on the vector units
        else:
            assert main["matrix_instruction"].startswith(family)
        assert min(main["registers"], main["shared_bytes"]) > 0
        assert main["spills"] >= 0


def test_too_much_shared_memory_fails_the_check():
    result = {"kernels": [{"shared_bytes": 100_000}]}
    assert [checks.judge_compiled(one, result)["passed"] for one in ("gfx942", "sm_90")] == [
        False,
        True,
    ]


USER_SCRIPT = """
import os, sys
os.environ["TRITON_INTERPRET"] = "1"
import torch, my_gemm
assert "rooflight" not in sys.modules
a, b = torch.randn(70, 110).half(), torch.randn(50, 110).half().T
torch.testing.assert_close(my_gemm.gemm(a, b), (a.double() @ b.double()).half())
try:
    my_gemm.gemm(a[1:], b)
except ValueError as error:
    print(error)

import triton, triton.language as tl
by_chiplet = my_gemm.by_chiplet
@triton.jit
def renumber(numbers, count):
    tl.store(numbers + tl.program_id(0), by_chiplet(tl.program_id(0), count))
numbers = torch.zeros(19, dtype=torch.int32)
renumber[(19,)](numbers, 19)
print([numbers[chiplet::8].tolist() for chiplet in range(8)])
"""


def test_the_command_writes_a_module_that_stands_alone(cli, tmp_path):
    flags = ["--policy", "StreamK", "--grid", "4"]
    planned = cli("gemm", "plan", *SMALL, *flags, "--json", "-").json["plans"][0]
    checked = ["--verify", "--target", "gfx942", "--json", tmp_path / "out.json"]
    result = cli("gemm", "kernel", *SMALL, *flags, "-o", tmp_path / "my_gemm.py", *checked)
    assert result.status == 0
    assert "Compiled, not run" in result.out
    assert all(len(line) <= 80 for line in result.out.splitlines() if str(tmp_path) not in line)
    source = (tmp_path / "my_gemm.py").read_text()
    assert f"words={tuple(planned['words'])}" in source
    assert cli("gemm", "kernel", *SMALL, *flags).out == source
    (tmp_path / "use.py").write_text(USER_SCRIPT)
    ran = subprocess.run(
        [sys.executable, "use.py"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert "this launch is for (1, 70, 110)" in ran.stdout, ran.stderr
    stretches = [[0, 1, 2], [3, 4, 5], [6, 7, 8], [9, 10], [11, 12], [13, 14], [15, 16], [17, 18]]
    assert str(stretches) in ran.stdout, ran.stderr


def test_generated_modules_are_tidy():
    for policy, *rest in VARIANTS:
        source = generated(policy, Problem(70, 50, 110), Tile(24, 32, 16), KernelOptions(), *rest)[
            0
        ]
        functions = [one.name for one in ast.parse(source).body if isinstance(one, ast.FunctionDef)]
        assert all(source.count(name) > 1 for name in functions), "a function is never used"
        assert max(map(len, source.splitlines())) <= 100


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--dtype", "fp8"], "fp16, bf16, fp32"),
        (["--transpose", "XY"], "NN, NT, TN, TT"),
        (["--target", "gfx1"], "unknown target"),
        (["--tile", "1024x1024x16"], "does not fit"),
        (["--verify", "--alpha", "nan"], "finite"),
    ],
)
def test_bad_requests_write_nothing(cli, tmp_path, flags, message):
    result = cli("gemm", "kernel", *SMALL, *flags, "-o", tmp_path / "out.py")
    assert (result.status, list(tmp_path.iterdir())) == (2, [])
    assert message in result.err


def test_timing_needs_a_gpu(cli, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    result = cli("gemm", "kernel", *SMALL, "--bench")
    assert result.status == 2
    assert "needs a GPU" in result.err


def test_times_are_summed_up_by_their_medians():
    from rooflight.gemm.kernel.running import summary

    timed = summary([10, 11, 12, 13, 500], [6, 6, 6, 6, 1], flops=24_000_000)
    assert (timed["kernel_us"], timed["kernel_quartiles_us"]) == (12, [11, 13])
    assert (timed["speedup"], timed["kernel_tflops"], timed["torch_matmul_tflops"]) == (0.5, 2, 4)
    host = {"ran_on": "H100", "kernel_host_us": 20, "torch_matmul_host_us": 8}
    text = "\n".join(_timed(timed | host))
    assert "0.50 times the speed of torch.matmul" in text
