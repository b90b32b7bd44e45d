"""Kernels that name only their command buffer, against profiles that name each instruction."""

import random

import pytest
from support.needs import library, shared_path
from support.xplane import Profile, Program, attention_training, gemm_config

import rooflight
from rooflight.core.hlo import INSTRUCTION
from rooflight.readers import read_trace
from rooflight.readers.source import Source
from rooflight.readers.xplane.messages import parse

GEMM, SQUARE = "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x128x64", "bf16 64 64"


@pytest.fixture(autouse=True)
def protobuf():
    library("google.protobuf")


def instructions(path):
    trace = read_trace(path)
    signatures = trace.ops["signature"].gather(trace.launches["op"])
    return [None if n is None else trace.signatures[n].attrs[INSTRUCTION].name for n in signatures]


def replayed(folder, program, kernels, runs=2):
    profile = Profile()
    for _ in profile.steps(runs):
        rows = [(name, 500, kernel, 7) for name, kernel in kernels]
        profile.run(program, rows, graph=True, named=False)
    return profile.save(folder)


@pytest.mark.parametrize(("name", "left"), [("gfx950-fused-attention", 0), ("mi300x-conv", 1)])
def test_a_real_profile_gets_back_the_names_that_were_taken_from_it(tmp_path, name, left):
    path = shared_path(f"data/xplane/{name}.xplane.pb.gz")
    space = parse("Space", Source(path).read_all(max_bytes=2**30))
    for number, plane in enumerate(parse("Plane", data) for data in space.planes):
        if plane.name.startswith("/device:GPU"):
            keys = [entry.key for entry in plane.stat_metadata if entry.value.name == "hlo_op"]
            plane.lines[:] = [_in_a_buffer(parse("Line", data), keys) for data in plane.lines]
            space.planes[number] = plane.SerializeToString()
    (tmp_path / "a.xplane.pb").write_bytes(space.SerializeToString())
    assert "matched-by-order" in [notice.kind for notice in read_trace(tmp_path).warnings]
    # The profiler lost a kernel beside the one that is left without a name.
    pairs = zip(instructions(tmp_path), instructions(path), strict=True)
    assert [found for found, stated in pairs if found != stated] == [None] * left


def _in_a_buffer(line, keys):
    for event in line.events:
        for place, stat in enumerate(parse("Stat", data) for data in event.stats):
            if stat.metadata in keys:
                stat.text = "command_buffer"
                event.stats[place] = stat.SerializeToString()
    return line.SerializeToString()


def test_stages_and_costs_follow(tmp_path):
    program, named = attention_training()
    fusions = ("softmax", "ds", "update")
    kernels = [(name, name if name in fusions else GEMM) for name, _ in named]
    document = rooflight.analyze(replayed(tmp_path, program, kernels)).to_dict()
    stages = {stage["name"]: stage["gpu_us"] for stage in document["stages"] if stage["gpu_us"]}
    assert stages == {"forward": 3 * 500, "backward": 5 * 500, "optimizer": 500}
    assert document["totals"]["step_flops"] == 6 * 2 * 64 * 2048 * 2048 * 64


def random_steps(computation, chance, prefix, symbols):
    """Adds products, and fusions that share their kernels. Gives each kernel's instruction."""
    value, kernels = computation.add("constant", SQUARE), []
    # As in a real loop, which counts its rounds, the first and the last have their own kernel.
    middle = chance.choices(["tanh", "negate", "exponential", "dot"], k=chance.randrange(8))
    for number, opcode in enumerate([f"{prefix}-first", *middle, f"{prefix}-last"]):
        name = f"{prefix}.{number}"
        if opcode == "dot":
            value = computation.cublas(name, SQUARE, value, value, gemm_config(1, 0))
            forms = [[GEMM], [GEMM, "cublasLt::splitKreduce_kernel"], ["memset32", GEMM]]
            kernels += [(name, kernel) for kernel in chance.choice(forms)]
        else:
            value = computation.fusion(name, opcode, SQUARE, {value: SQUARE})
            kernels.append((name, symbols.setdefault(opcode, name.replace(".", "_"))))
    return kernels


@pytest.mark.parametrize("seed", range(8))
def test_shared_kernels_and_library_calls_around_and_in_a_loop(tmp_path, seed):
    chance, program, symbols = random.Random(seed), Program(), {}
    main, body = program.entry, program.computation()
    kernels = random_steps(main, chance, "before", symbols)
    kernels += random_steps(body, chance, "round", symbols) * chance.randint(1, 4)
    main.add("while", SQUARE, main.root, called=[body])
    kernels += random_steps(main, chance, "after", symbols)
    assert instructions(replayed(tmp_path, program, kernels)) == [name for name, _ in kernels] * 2


def test_products_whose_kernels_do_not_add_up_get_no_shapes(tmp_path):
    program, _ = attention_training()
    kernels = [("", GEMM), ("", "softmax"), ("", GEMM), ("", GEMM), ("", "ds"), ("", "update")]
    path = replayed(tmp_path, program, kernels, runs=1)
    assert instructions(path) == ["scores", "softmax", None, None, "ds", "update"]
    assert any("unknown shape" in notice.text for notice in read_trace(path).warnings)
