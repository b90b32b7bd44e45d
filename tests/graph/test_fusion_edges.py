"""What the fusion rules count when the edges are known."""

import pytest
from support.ggml_files import Recording, transformer

from rooflight._api.report import analyze
from rooflight.analysis.analysis import analyse
from rooflight.analysis.fixes.fusion import find_fusable
from rooflight.readers import read_trace

N = 1000
SIZE = 4 * N


def fusable(recording, tmp_path):
    return find_fusable(analyse(read_trace(recording.save(tmp_path))))


def chains(recording, tmp_path):
    found = fusable(recording, tmp_path).chains
    return [(one.instances, one.saved_bytes, one.remaining_bytes) for one in found]


def product(r, x):
    return r.op("MUL_MAT", "product", [N], r.lasting("a.weight", "f16", N, N), x)


def test_an_inner_result_saves_its_write_and_every_read(tmp_path):
    r = Recording()
    a = r.op("SQR", "a", [N], r.input("inp_a", N))
    product(r, r.op("ADD", "c", [N], r.op("SQRT", "b", [N], a), a))
    assert chains(r, tmp_path) == [([0, 1, 2], (1 + 2) * SIZE + (1 + 1) * SIZE, 2 * SIZE)]


def test_a_result_that_another_op_reads_is_still_written(tmp_path):
    r = Recording()
    a = r.op("SQR", "a", [N], r.input("inp_a", N))
    product(r, r.op("SQRT", "b", [N], a))
    product(r, a)
    assert chains(r, tmp_path) == [([0, 1], SIZE, 3 * SIZE)]


def test_neighbours_of_equal_size_that_share_nothing_are_no_chain(tmp_path):
    r = Recording()
    for name in "abc":
        r.op("SQR", name, [N], r.input(f"inp_{name}", N))
    assert chains(r, tmp_path) == []


def test_a_chain_may_reach_past_unrelated_work(tmp_path):
    r = Recording()
    a = r.op("SQR", "a", [N], r.input("inp_a", N))
    product(r, r.input("inp_b", N))
    r.op("SQRT", "b", [N], a)
    assert chains(r, tmp_path) == [([0, 2], 2 * SIZE, 2 * SIZE)]


def test_a_residual_does_not_fuse_around_its_product(tmp_path):
    r = Recording()
    a = r.op("SQR", "a", [N], r.input("inp_a", N))
    r.op("ADD", "sum", [N], product(r, a), a)
    assert chains(r, tmp_path) == []


def test_an_outside_result_that_two_members_read_remains_once(tmp_path):
    r = Recording()
    x = product(r, r.input("inp_a", N))
    r.op("MUL", "silu", [N], r.op("SIGMOID", "gate", [N], x), x)
    assert chains(r, tmp_path) == [([1, 2], 2 * SIZE, 2 * SIZE)]


def test_attention_saves_exactly_its_scores(tmp_path):
    found = fusable(transformer(Recording(), (5,), layers=2, flash=False), tmp_path).attention
    scores, rows, cache = 4 * 32 * 5 * 4, 4 * 256 * 5, 2 * 256 * 32
    # Written by the product and by the softmax, and read after each.
    expected = (3, 4 * scores, 2 * rows + 2 * cache + 4 * 32 * 5)
    assert [(len(b.instances), b.saved_bytes, b.remaining_bytes) for b in found] == [expected] * 2


def test_a_softmax_between_weights_is_no_attention(tmp_path):
    r = Recording()
    product(r, r.op("SOFT_MAX", "probs", [N], product(r, r.input("inp_a", N))))
    assert fusable(r, tmp_path).attention == []


@pytest.mark.parametrize("flash", [False, True])
def test_the_findings_fit_llama_cpp(flash, tmp_path):
    path = transformer(Recording(), (5,), layers=2, flash=flash).save(tmp_path)
    findings = {one["rule"]: one for one in analyze(path).to_dict()["findings"]}
    assert "llama.cpp" in findings["fusable-chain"]["action"]
    assert ("unfused-attention" in findings) != flash
    if not flash:
        attention = findings["unfused-attention"]
        assert "--flash-attn" in attention["action"]
        assert 0 < attention["saving_us"] < 2 * 3 * 10
        # 2 * 4 * 4 * 32 * 5 * 4 = 20,480 bytes.
        assert "20.5 kB a step, counted along" in " ".join(attention["details"])


def test_without_an_order_nothing_is_guessed(tmp_path):
    report = analyze(transformer(Recording(), flash=False).save(tmp_path, "C")).to_dict()
    assert report["not_checked"]["fusable-chain"] == "no order of launches"
    assert report["not_checked"]["unfused-attention"] == "no order of launches"
