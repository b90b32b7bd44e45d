"""In a trace of a CPU run, work is not taken for the framework's overhead."""

import pytest
from support.traces import TraceBuilder

import rooflight


def launches_of(folder, program, steps=3):
    t = TraceBuilder(device=None)
    for _ in range(steps):
        with t.step():
            program(t)
    rows = rooflight.analyze(t.save(folder)).launches.select("name", "dur_us").rows()
    return rows[: len(rows) // steps]


def work(t, name, dur):
    with t.op(name, [8, 8], [8, 8]):
        t.host(dur)


@pytest.mark.parametrize("steps", [1, 3])
@pytest.mark.parametrize(
    ("own", "expected"), [(2000, ("aten::_linalg_svd", 2030)), (20, ("aten::copy_", 30))]
)
def test_an_op_that_copies_its_input_and_then_computes_is_a_launch(tmp_path, own, expected, steps):
    def program(t):
        with t.op("aten::linalg_svd", [8, 8]), t.op("aten::_linalg_svd", [8, 8]):
            work(t, "aten::copy_", 30)
            t.host(own)

    assert launches_of(tmp_path, program, steps) == [expected]


@pytest.mark.parametrize("own", [[3000], [3000, 5], [3000, 5, 5], [110, 110, 110]])
@pytest.mark.parametrize(
    "names",
    [
        ("aten::_safe_softmax", "aten::softmax", "aten::_softmax"),
        ("aten::einsum", "aten::matmul", "aten::mm"),
    ],
)
def test_a_slow_wrapper_does_not_hide_the_op_inside(tmp_path, names, own):
    times = iter(own)

    def program(t):
        with t.op(names[0], [8, 8]), t.op(names[1], [8, 8]):
            t.host(next(times))
            work(t, names[2], 70)

    assert launches_of(tmp_path, program, len(own)) == [(names[2], 70)]


@pytest.mark.parametrize("name", ["inductor::fused_kernels", "graph_1_cpp_fused_gelu_0"])
def test_the_kernels_of_a_compiled_graph_are_launches(tmp_path, name):
    def program(t):
        t.host(500)
        with t.range("user_annotation", "## Call CompiledFxGraph abc ##"):
            t.host(20)
            work(t, "aten::mm", 300)
            if "cpp" in name:
                t.event("cpu_op", name, t.now, 900)
            t.host(900)
            work(t, "aten::mm", 400)

    assert launches_of(tmp_path, program) == [("aten::mm", 300), (name, 900), ("aten::mm", 400)]
