"""An eager run against its replay as a graph, whose kernels have no ops."""

import pytest
from support.traces import TraceBuilder

from rooflight import diff

# Each op with its size, and its kernels with their times.
MODEL = [
    ("aten::mm", 64, [("gemm", 300)]),
    ("aten::mm", 64, [("gemm", 300)]),
    ("aten::mm", 128, [("gemm", 500), ("reduce", 20)]),
    ("aten::sum", 64, [("reduce", 40)]),
    ("aten::relu", 64, [("relu", 10)]),
]


def recorded(folder, eager, *, steps=2, marked=True, slower=0):
    """The first `eager` ops run by themselves, and the rest as one graph."""
    t = TraceBuilder()
    for _ in range(steps):
        with t.step() if marked else t.range("user_annotation", "part"):
            for op, size, kernels in MODEL[:eager]:
                with t.op(op, [size, size], [size, size]):
                    for name, dur in kernels:
                        t.launch(dur, name)
            graph = t.call("GraphLaunch") if MODEL[eager:] else None
            for name, dur in (kernel for *_, kernels in MODEL[eager:] for kernel in kernels):
                t.work(graph, name, dur + (slower if name == "reduce" else 0), t.now + 6)
            t.sync()
    return t.save(folder, f"{eager}.json")


def changed(document):
    ops = [row for row in document["changes"] if row["kind"] == "op"]
    return {row["kernel"]: row["change_us"] for row in ops if row["change_us"]}


@pytest.mark.parametrize("eager", [0, 1, 3])
def test_the_same_kernels_are_no_change(tmp_path, eager):
    paths = recorded(tmp_path, len(MODEL)), recorded(tmp_path, eager, steps=3)
    for document in (diff(*paths).to_dict(), diff(*paths[::-1]).to_dict()):
        assert (changed(document), document["matched_share"], document["warnings"]) == ({}, 1, [])


@pytest.mark.parametrize(("marked", "change_us"), [(True, 2 * 7), (False, 2 * 2 * 7)])
def test_a_slower_kernel_is_named_with_the_ops_that_ran_it(tmp_path, marked, change_us):
    before = recorded(tmp_path, len(MODEL), marked=marked)
    document = diff(before, recorded(tmp_path, 0, steps=3, marked=marked, slower=7)).to_dict()
    assert changed(document) == {"reduce": change_us}
    assert (document["changes"][0]["name"], document["changes"][0]["match"]) == (
        "mm, sum",
        "kernel",
    )
