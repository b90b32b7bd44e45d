import random
import weakref

import pytest
from support.model_traces import Allocator, layered_model
from support.needs import library, shared_path
from support.traces import ORIGIN, TraceBuilder
from support.training import profiled

import rooflight
from rooflight.analysis.analysis import analyse
from rooflight.readers import read_trace

# Events, allocated at the start, peak allocated and peak reserved, counted from the raw events.
REAL = {
    "h100-bert": (218, 91_360_768, 101_305_344, 121_634_816),
    "h100-qwen": (2_250, 984_742_400, 2_088_508_416, 2_629_828_608),
    "h100-timesformer": (1_206, 287_697_408, 4_490_752_000, 4_588_568_576),
    "mi300x-bert": (234, 57_806_336, 146_394_112, 224_395_264),
    "mi300x-qwen": (2_588, 1_085_405_696, 2_219_047_936, 2_533_359_616),
    "mi300x-timesformer": (1_302, 388_360_704, 4_591_406_080, 6_671_040_512),
}


@pytest.mark.parametrize("name", REAL)
def test_real_traces(name):
    memory = analyse(read_trace(shared_path(f"data/traces/{name}.json.gz"))).memory
    found = memory.events.height, memory.start_bytes, memory.peak_bytes, memory.peak_reserved_bytes
    assert found == REAL[name]


@pytest.mark.parametrize("seed", range(5))
def test_random_programs_against_a_ledger(tmp_path, seed):
    chance, made = random.Random(seed), TraceBuilder()
    allocator, states = Allocator(made, before=1000), []
    made.launch(5)
    for _ in range(200):
        address = chance.randrange(12)
        if address in allocator.sizes:
            allocator.release(address)
        else:
            allocator.allocate(address, chance.randrange(1, 500))
        states.append(list(allocator.sizes.values()))
    chance.shuffle(made.events)
    memory = analyse(read_trace(made.save(tmp_path))).memory
    assert memory.peak_bytes == 1000 + max(map(sum, states))
    assert sorted(memory.live_at_peak()["bytes"]) == sorted(max(states, key=sum))
    without_odd = max(sum(size for size in state if size % 2 == 0) for state in states)
    odd = memory.blocks.filter(memory.blocks["bytes"] % 2 == 1)
    assert memory.peak_without(odd) == 1000 + without_odd


def test_events_of_2021_have_no_category_address_or_totals(tmp_path):
    made = TraceBuilder()
    made.launch(5)
    for time, size in enumerate([100, "50", -100.0, 20]):
        args = {"Device Type": 1, "Device Id": 0, "Bytes": size}
        event = {"ph": "i", "name": "[memory]", "pid": 100, "tid": 1, "ts": ORIGIN + time}
        made.events.append(event | {"args": args})
    analysis = analyse(read_trace(made.save(tmp_path)))
    assert (analysis.memory.peak_bytes, analysis.memory.has_totals) == (150, False)
    assert analysis.memory.free_bytes is None
    assert not analysis.warnings


def test_the_peak_equals_a_count_of_live_storages(tmp_path):
    torch = library("torch")
    dispatch = library("torch.utils._python_dispatch")
    layers = [(torch.nn.Linear(64, 64, bias=False), torch.nn.Tanh()) for _ in range(4)]
    model, x = torch.nn.Sequential(*sum(layers, ())), torch.randn(512, 64)
    slope = torch.ones(512, 64)
    earlier = {tensor.untyped_storage().data_ptr() for tensor in (x, slope, *model.parameters())}

    def step():
        model(x).backward(slope)
        model.zero_grad()

    class Count(dispatch.TorchDispatchMode):
        live, peak = weakref.WeakSet(), 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            if result.untyped_storage().data_ptr() not in earlier:
                self.live.add(result.untyped_storage())
            self.peak = max(self.peak, sum(storage.nbytes() for storage in self.live))
            return result

    with Count() as count:
        step()
    path = profiled(tmp_path, step, profile_memory=True, with_stack=True)
    memory = rooflight.analyze(path).to_dict()["memory"]
    assert memory["peak_rise_bytes"] == count.peak > 4 * 512 * 64 * 4
    assert sum(entry["bytes"] for entry in memory["at_peak"]) == count.peak
    first = memory["at_peak"][0]
    assert (first["op"], first["module"], first["stage"]) == (
        "aten::tanh",
        "Sequential/Tanh",
        "forward",
    )


def test_the_peak_by_op_and_line_and_the_growth(tmp_path):
    path = layered_model(steps=4, leak=1000).save(tmp_path)
    report = rooflight.analyze(path)
    memory = report.to_dict()["memory"]
    assert memory["peak_allocated_bytes"] == 10_000_000 + 8_000_000 + 3 * 1000
    assert memory["earlier_bytes"] == 10_000_000
    assert memory["at_peak"][0] == {
        "op": "aten::mm",
        "where": "net.py(5): forward",
        "module": "Net/Layer/Mlp",
        "stage": "forward",
        "blocks": 2,
        "bytes": 8_000_000,
    }
    assert (memory["growth_bytes"], memory["grows"]) == (1000, True)
    assert "grows by 1 kB a step" in str(report)
    assert report.memory["allocated_bytes"].to_list()[:2] == [14_000_000, 18_000_000]
    second = rooflight.analyze(path, steps=2).to_dict()["memory"]
    assert (second["start_allocated_bytes"], second["peak_rise_bytes"]) == (10_001_000, 8_000_000)


def test_without_events_the_report_says_how_to_record_them(cli):
    path = shared_path("data/traces/mi300x-sglang-prefill.json.gz")
    assert "profile_memory=True" in cli("report", path).out


def test_fusing_attention_frees_its_scores():
    report = rooflight.analyze(shared_path("data/traces/h100-timesformer.json.gz")).to_dict()
    finding = next(entry for entry in report["findings"] if entry["rule"] == "unfused-attention")
    scores = 1_889_533_952
    assert [entry["bytes"] for entry in report["memory"]["at_peak"][:2]] == [scores, scores]
    # Less than both, as the peak then lies elsewhere.
    assert scores < finding["frees_bytes"] < 2 * scores
    assert finding["module"].endswith("/TimesformerSelfAttention")


@pytest.mark.parametrize(("kept", "freed"), [(False, 1 << 26), (True, 0)])
def test_a_chain_frees_only_what_nothing_later_holds(tmp_path, kept, freed):
    made = TraceBuilder()
    allocator, shape = Allocator(made), [4096, 8192]
    with made.step():
        for address, op in enumerate(["aten::exp", "aten::neg"]):
            with made.op(op, shape):
                allocator.allocate(address, 1 << 26)
                made.launch(300)
        if not kept:
            allocator.release(0)
        made.kernel("aten::mm", [64, 64], [64, 64], dur=5)
        made.sync()
    findings = rooflight.analyze(made.save(tmp_path)).to_dict()["findings"]
    assert [entry["frees_bytes"] for entry in findings if entry["rule"] == "fusable-chain"] == [
        freed
    ]
