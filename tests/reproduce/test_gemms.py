"""GEMMs for the tuners, judged by column-major arithmetic, PyTorch's tuner and real kernels."""

import random
import re
import warnings

import numpy as np
import pytest
import yaml
from gemm import builders as tensile
from reproduce.recorded import TENSILE, Recorded, T, columns
from support.needs import library, shared_path
from support.traces import H100

import rooflight
from rooflight.gemm.tuning.blas import blas_gemm
from rooflight.gemm.tuning.hipblaslt import bench_line
from rooflight.readers import read_trace

FP8, FLOAT = "c10::Float8_e4m3fnuz", "float"
MI300X_TRACES = ["mi300x-qwen", "mi300x-bert", "mi300x-owlv2"]


def written(trace, folder, form, **options):
    return rooflight.reproduce(trace.save(folder), format=form, **options)


def options_of(line):
    pairs = re.findall(r"--?(\w+)(?: (?!-)(\S+))?", line.removeprefix("hipblaslt-bench"))
    return {key: int(value) if value.isdigit() else value for key, value in pairs}


def random_matrix(rng, batch, rows, count):
    """Row- or column-major, perhaps with padding, and perhaps shared by the batch."""
    pad = rng.choice([0, 0, 3])
    strides = rng.choice([[count + pad, 1], [1, rows + pad]])
    apart = rng.choice([0, (rows + pad) * (count + pad)])
    return T([*batch, rows, count], [*[apart] * len(batch), *strides], FLOAT)


def view(storage, shape, strides):
    return np.lib.stride_tricks.as_strided(storage, shape, [8 * step for step in strides])


def test_the_bench_line_computes_the_same_product_in_column_major_terms(tmp_path):
    rng, trace = random.Random(5), Recorded()
    for _ in range(150):
        m, n, k = (rng.choice([1, 2, 5, 7]) for _ in range(3))
        batch = rng.choice([[], [3]])
        operands = [random_matrix(rng, batch, m, k), random_matrix(rng, batch, k, n)]
        out = T([*batch, m, n], [*[m * n] * len(batch), *rng.choice([[n, 1], [1, m]])], FLOAT)
        trace.run("aten::bmm" if batch else "aten::mm", *operands, out)
    cases = written(trace, tmp_path, "hipblaslt-bench").to_dict()["cases"]
    by_call = {
        call.args: bench_line(blas_gemm(call, "gfx942"))
        for call in read_trace(tmp_path / "trace.json").signatures
    }
    assert {case["line"] for case in cases} == set(by_call.values()) and len(cases) > 100
    left, right = np.random.default_rng(5).normal(size=(2, 400))
    for (a, b, out), line in by_call.items():
        wanted = view(left, a.shape, a.strides) @ view(right, b.shape, b.strides)
        bench, matches = options_of(line), []
        m, n, k, batch = (bench[key] for key in ("m", "n", "k", "batch_count"))

        def operand(storage, name, rows, count, bench=bench, batch=batch):
            ld, is_transposed = bench[f"ld{name}"], bench.get(f"trans{name.upper()}") == "T"
            assert ld >= (count if is_transposed else rows)
            strides = [ld, 1] if is_transposed else [1, ld]
            return view(storage, [batch, rows, count], [bench[f"stride_{name}"], *strides])

        for first, second in ((left, right), (right, left)):
            result = np.zeros(400)
            operand(result, "d", m, n)[:] = operand(first, "a", m, k) @ operand(second, "b", k, n)
            matches.append(np.allclose(view(result, out.shape, out.strides), wanted))
        assert any(matches), (a, b, out, line)


@pytest.mark.parametrize("name", MI300X_TRACES)
def test_transposes_agree_with_the_kernel_and_flops_with_the_report(name):
    report = rooflight.analyze(shared_path(f"data/traces/{name}.json.gz"))
    flops = 0
    for case in rooflight.reproduce(report, format="hipblaslt-bench").to_dict()["cases"]:
        bench = options_of(case["line"])
        orders = (
            {"N": "Ailk", "T": "Alik"}[bench["transA"]],
            {"N": "Bljk", "T": "Bjlk"}[bench["transB"]],
        )
        assert case["kernel"].startswith("Cijk_{}_{}_".format(*orders))
        flops += 2 * bench["m"] * bench["n"] * bench["k"] * bench["batch_count"] * case["calls"]
    ops = [op for op in report.to_dict()["ops"] if op["family"] == "gemm"]
    assert flops == sum(op["flops"] or 0 for op in ops)
    cases = rooflight.reproduce(report, format="tunableop").to_dict()["cases"]
    assert sum(case["flops"] for case in cases) == flops
    for case in cases:
        called = tuned_by_pytorch(case["line"])
        assert bool(called) != bool(case["notes"])
        assert not called or str(list(called[1][0])).replace(" ", "") in case["shape"]


def tuned_by_pytorch(line):
    """The product that PyTorch's offline tuner makes of a line, on tensors without data."""
    torch = library("torch")
    from torch.cuda import tunable

    called = []

    class WithoutGpu(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            kwargs = {**(kwargs or {})}
            if function.__name__ in ("mm", "bmm", "linear", "_scaled_mm"):
                layouts = ((tuple(matrix.shape), matrix.stride()) for matrix in args[:2])
                return called.extend([function.__name__, *layouts])
            return function(
                *args, **(kwargs | {"device": "meta"} if "device" in kwargs else kwargs)
            )

    with WithoutGpu(), warnings.catch_warnings(action="ignore"):
        tunable._process_single_offline_gemm(line, 0)
    torch.backends.cuda.matmul.allow_tf32 = False
    return called


ROWS, WEIGHT = ((8, 32), (32, 1)), ((32, 16), (1, 32))
SCALED = T([8, 32], dtype=FP8), columns(32, 16, FP8)
SCALAR = T([], dtype=FLOAT)


@pytest.mark.parametrize(
    ("call", "line", "rebuilt"),
    [
        (
            ("aten::mm", T([8, 32]), columns(32, 16)),
            "GemmTunableOp_BFloat16_TN,tn_16_8_32_ld_32_32_16",
            ["mm", ROWS, WEIGHT],
        ),
        (
            ("aten::mm", columns(8, 32, "c10::Half"), T([32, 16], dtype="c10::Half")),
            "GemmTunableOp_Half_NT,nt_16_8_32_ld_16_8_16",
            ["mm", ((8, 32), (1, 8)), ((32, 16), (16, 1))],
        ),
        (
            ("aten::addmm", T([16]), T([8, 32]), columns(32, 16), 1, 1),
            "GemmAndBiasTunableOp_BFloat16_TN,tn_16_8_32_ld_32_32_16",
            ["linear", ROWS, ((16, 32), (32, 1))],
        ),
        (
            ("aten::addmm", T([8, 16]), T([8, 32]), columns(32, 16), 1, 1),
            "GemmTunableOp_BFloat16_TN,tn_16_8_32_ld_32_32_16",
            ["mm", ROWS, WEIGHT],
        ),
        (
            ("aten::bmm", T([3, 8, 32]), T([3, 32, 16], [512, 1, 32])),
            "GemmStridedBatchedTunableOp_BFloat16_TN,tn_16_8_32_B_3_ld_32_32_16",
            ["bmm", ((3, 8, 32), (256, 32, 1)), ((3, 32, 16), (512, 1, 32))],
        ),
        (
            ("aten::_scaled_mm", *SCALED, SCALAR, SCALAR, T([16]), None, 15, False),
            "ScaledGemmTunableOp_Float8_e4m3fnuz_Float8_e4m3fnuz_BFloat16_TN,"
            "tn_16_8_32_ld_32_32_16_rw_0_bias_BFloat16",
            ["_scaled_mm", ROWS, WEIGHT],
        ),
    ],
)
def test_pytorchs_tuner_rebuilds_the_traced_matrices(tmp_path, call, line, rebuilt):
    assert written(Recorded().run(*call), tmp_path, "tunableop").text == f"{line}\n"
    assert tuned_by_pytorch(line) == rebuilt


def test_a_line_that_would_stop_the_tuner_is_left_out(tmp_path):
    trace = Recorded().run("aten::addmm", T([16]), T([8, 32]), T([32, 16]), 1, 1)
    document = written(
        trace.run("aten::mm", T([8, 32]), T([32, 16])), tmp_path, "tunableop"
    ).to_dict()
    assert [entry["op"] for entry in document["left_out"]] == ["aten::addmm"]
    with pytest.raises(AssertionError):
        tuned_by_pytorch("GemmAndBiasTunableOp_BFloat16_NN,nn_16_8_32_ld_16_32_16")


def test_epilogues_scales_and_types_reach_the_bench_line(tmp_path):
    trace = Recorded()
    trace.run("aten::_addmm_activation", T([16]), T([8, 32]), columns(32, 16), 1, 1, True, dur=9)
    trace.run(
        "aten::baddbmm", T([3, 8, 16]), T([3, 8, 32]), T([3, 32, 16], [0, 16, 1]), 0.5, 2, dur=8
    )
    scales = T([8, 1], dtype=FLOAT), T([1, 16], dtype=FLOAT)
    gradient = T([8, 32], dtype="c10::Float8_e5m2fnuz")
    trace.run("aten::_scaled_mm", gradient, SCALED[1], *scales, None, None, 5, False, dur=7)
    trace.run("aten::mv", T([8, 32]), T([32]), dur=6)
    found = written(trace, tmp_path, "hipblaslt-bench")
    fused, batched, scaled = map(options_of, found.text.splitlines())
    assert fused.items() >= {"bias_vector": "", "activation_type": "gelu", "beta": 0}.items()
    assert batched.items() >= {"beta": "0.5", "alpha": 2, "stride_a": 0, "any_stride": ""}.items()
    types = {"a_type": "f8_fnuz_r", "b_type": "bf8_fnuz_r", "d_type": "f16_r", "scaleA": 2}
    assert scaled.items() >= types.items()
    assert [entry["op"] for entry in found.to_dict()["left_out"]] == ["aten::mv"]


def test_without_strides_the_transposes_come_from_the_kernel(tmp_path):
    trace = Recorded(H100)
    trace.kernel("aten::mm", [8, 32], [32, 16], dur=5, name="ampere_sgemm_64x64_nt", dtype=FLOAT)
    (case,) = written(trace, tmp_path, "tunableop").to_dict()["cases"]
    assert case["line"] == "GemmTunableOp_float_NT,nt_16_8_32_ld_16_8_16" and case["notes"]


def layers():
    trace = Recorded()
    trace.run("aten::mm", T([900, 512]), columns(512, 2048), dur=30, kernel=TENSILE)
    trace.run("aten::addmm", T([2048]), T([900, 512]), columns(512, 2048), 1, 1, dur=30)
    trace.run("aten::mm", T([4, 8192]), columns(8192, 256), dur=20)
    return trace.run("aten::bmm", T([3, 64, 32]), T([3, 32, 16]), dur=10)


def test_the_tuning_config_has_a_problem_for_each_type(cli, tmp_path):
    written(layers(), tmp_path, "tensilelite").write(path := tmp_path / "tune.yaml")
    config = yaml.safe_load(path.read_text())
    assert config["LibraryLogic"]["ArchitectureName"] == "gfx942"
    (linear, group), (batched, other) = config["BenchmarkProblems"]
    assert (linear["TransposeA"], linear["TransposeB"], linear["DataType"]) == (True, False, "B")
    assert not batched["TransposeA"]
    sizes = [entry["BenchmarkFinalParameters"][0]["ProblemSizes"] for entry in (group, other)]
    exact = [[size["Exact"] for size in listed] for listed in sizes]
    assert exact == [[[2048, 900, 1, 512], [256, 4, 1, 8192]], [[16, 64, 3, 32]]]
    fork = {key: values for entry in group["ForkParameters"] for key, values in entry.items()}
    tiles = {(mi[0] * mi[5] * mi[7], mi[1] * mi[6] * mi[8]) for mi in fork["MatrixInstruction"]}
    assert (256, 224) in tiles and max(fork["GlobalSplitU"]) > 1
    assert cli("gemm", "show", path, "--json", "-").json["kind"] == "config"


def test_a_tuning_config_needs_an_amd_target(cli, tmp_path):
    trace = Recorded(H100).run("aten::mm", T([8, 32]), T([32, 16])).save(tmp_path)
    command = "reproduce", trace, "--format", "tensilelite", "--out", "-"
    assert cli(*command).status == 2 and "--device MI300X" in cli(*command).err
    assert "gfx950" in cli(*command, "--device", "MI355X").out


def test_show_lists_the_gemms_without_an_exact_entry(cli, tmp_path):
    problem = {"DataType": 7, "DestDataType": 7, "ComputeDataType": 0, "UseBias": 1}
    problem |= {"TransposeA": True, "TransposeB": False}

    def save(name, size, **top):
        top = {"ProblemType": problem, **top}
        data = tensile.logic([tensile.solution()], [[size, [0, 1.0]]]) | top
        return str(tensile.save(tmp_path / "logic" / name, data))

    own = save("tn.yaml", [2048, 900, 1, 512, 2048, 2048, 512, 512])
    save("other-gpu.yaml", [256, 4, 1, 8192], ArchitectureName="gfx950")
    save("fewer-units.yaml", [256, 4, 1, 8192], CUCount=80)
    save("half.yaml", [256, 4, 1, 8192], ProblemType=problem | {"DataType": 4})
    command = "gemm", "show", tmp_path / "logic", "--trace", layers().save(tmp_path)
    coverage = cli(*command, "--json", "-").json["trace"]
    missing = [(gemm["size"], gemm["lacks"], gemm["file"]) for gemm in coverage["missing"]]
    assert missing == [([256, 4, 1, 8192], "size", own), ([16, 64, 3, 32], "problem type", None)]
    assert [(gemm["gpu_us"], gemm["file"]) for gemm in coverage["found"]] == [(60, own)]
    assert "2 of the trace's 3 GEMMs" in " ".join(cli(*command).out.split())


def test_a_real_logic_file_has_the_entry_for_its_own_size(cli, tmp_path):
    half = "c10::Half"
    trace = Recorded().run("aten::mm", T([512, 512], dtype=half), columns(512, 512, half))
    trace.run("aten::mm", T([513, 512], dtype=half), columns(512, 512, half))
    logic = tensile.real("logic/gfx942_list_sk0_mixed.yaml")
    coverage = cli("gemm", "show", logic, "--trace", trace.save(tmp_path), "--json", "-").json[
        "trace"
    ]
    assert [gemm["size"] for gemm in coverage["found"]] == [[512, 512, 1, 512]]
    assert [gemm["size"] for gemm in coverage["missing"]] == [[512, 513, 1, 512]]
