"""Files as profilers, editors and full disks leave them."""

import codecs
import gzip
import json
import random

import pytest
from support.traces import ORIGIN, TraceBuilder

import rooflight
from rooflight.core import compression
from rooflight.readers import read_trace
from rooflight.readers.chrome import stream


def sample():
    t = TraceBuilder()
    with t.step(), t.frame("FRAME.py(1): run"):
        for index in range(12):
            t.kernel("aten::mm", [64, 32], [32, 16 + index], dur=20, name=f"KERNEL{index}")
        t.read_back()
        t.events[-5]["dur"] += 0.5  # so that which of its two ops is the outer does not go by order
        t.host(1)
    return t


def result(path):
    report = rooflight.analyze(path, device="H100").to_dict()
    return {key: report[key] for key in ("totals", "budget", "ops", "findings")}, report["warnings"]


def written(folder, content, name="awkward.json"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def text_of(builder):
    return json.dumps(builder.document(), indent=2)


VARIATIONS = {
    "byte-order mark": lambda text: codecs.BOM_UTF8 + text.encode(),
    "UTF-16": lambda text: text.encode("utf-16"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "one line": lambda text: json.dumps(json.loads(text), separators=(",", ":")),
    "sorted keys": lambda text: json.dumps(json.loads(text), sort_keys=True),
    "bare array": lambda text: json.dumps(json.loads(text)["traceEvents"]),
    "reversed events": lambda text: json.dumps(json.loads(text)["traceEvents"][::-1]),
    "metadata last": lambda text: json.dumps(dict(reversed(json.loads(text).items()))),
    "trailing comma": lambda text: text.replace("}\n  ]\n}", "},\n  ]\n}"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip in parts": lambda text: (
        gzip.compress(text[:999].encode()) + gzip.compress(text[999:].encode())
    ),
    "gzip with a mark": lambda text: gzip.compress(codecs.BOM_UTF8 + text.encode()),
}


@pytest.mark.parametrize("chunk_bytes", [257, 1 << 20])
@pytest.mark.parametrize("variation", VARIATIONS)
def test_an_ordinary_variation_changes_nothing(tmp_path, monkeypatch, variation, chunk_bytes):
    clean = result(sample().save(tmp_path))
    monkeypatch.setattr(compression, "CHUNK_BYTES", chunk_bytes)
    assert result(written(tmp_path, VARIATIONS[variation](text_of(sample())), "any.name")) == clean


@pytest.mark.parametrize("seed", range(40))
def test_any_chunking_gives_what_the_standard_parser_gives(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    pieces = ['}, {"ph": "X"', '"]}', "\\", "é", "\n", '"traceEvents": [', "k"]
    t = TraceBuilder()
    for _ in range(rng.randrange(1, 30)):
        kernel = t.launch(rng.randrange(1, 9999) / 1000, "".join(rng.choices(pieces, k=3)))
        if rng.random() < 0.2:
            kernel["args"]["nested"] = [{"name": "a"}, {"name": "b", "ph": [{"id": 1}, {"id": 2}]}]
    document = dict(rng.sample(list(t.document().items()), 3)) | {"more": [{"id": 0}, {"id": 1}]}
    text = json.dumps(document, indent=rng.choice([None, 1]), ensure_ascii=rng.random() < 0.5)
    monkeypatch.setattr(compression, "CHUNK_BYTES", rng.randrange(16, 3000))
    trace = read_trace(written(tmp_path, text))
    kernels = [e for e in json.loads(text)["traceEvents"] if e["cat"] == "kernel"]
    assert trace.launches.select("name", "dur_ns").rows() == [
        (e["name"], round(e["dur"] * 1000)) for e in kernels
    ]
    assert (trace.warnings, trace.device_hint.multiprocessors) == ((), 132)


@pytest.mark.parametrize(
    "name",
    [r"C:\Users\me\new\model.py", 'say "hi", then {"go"}', "bell\x07 and\nline", "ends in \\"],
)
@pytest.mark.parametrize("kernel", ["KERNEL3", "KERNEL11"])
def test_an_unescaped_name_is_repaired_and_counted(tmp_path, name, kernel):
    t = sample()
    t.events.sort(key=lambda event: event["name"] == "KERNEL11")
    trace = read_trace(written(tmp_path, text_of(t).replace(kernel, name)))
    assert name in trace.launches["name"]
    assert trace.launches.height == 13
    assert [warning.text[:16] for warning in trace.warnings] == ["repaired 1 event"]


@pytest.mark.parametrize("value", ["inf", "-nan", "", "default_pg"])
def test_a_value_that_is_no_json_costs_only_itself(tmp_path, value):
    text = text_of(sample()).replace(
        '"bytes": 8', f'"memory bandwidth (GB/s)": {value}, "bytes": 8'
    )
    figures, warnings = result(written(tmp_path, text))
    assert figures == result(sample().save(tmp_path))[0]
    assert len(warnings) == 1


def test_a_windows_path_that_happens_to_be_valid_json_is_restored(tmp_path):
    path = written(tmp_path, text_of(sample()).replace("FRAME", r"C:\temp\net"))
    assert rooflight.analyze(path).launches["source"][0] == r"C:\temp\net.py(1): run"


@pytest.mark.parametrize("compress", [False, True])
def test_a_file_cut_off_mid_event_keeps_what_came_before(tmp_path, compress):
    text = text_of(sample()).encode()
    cut = text[: text.index(b"KERNEL7")]
    if compress:
        whole = gzip.compress(text, compresslevel=0)
        cut = whole[: whole.index(b"KERNEL7")]
    figures, warnings = result(written(tmp_path, cut))
    assert figures["totals"]["kernels"] == 7
    assert any("cut off" in warning for warning in warnings)


def test_kernels_at_time_zero_are_left_out_and_counted(tmp_path):
    t = sample()
    for _ in range(3):
        t.event("kernel", "ghost", -ORIGIN, 0, 0, 7)
    figures, warnings = result(t.save(tmp_path, "ghosts.json"))
    assert figures == result(sample().save(tmp_path))[0]
    assert warnings == ["left out 3 GPU events stamped at time 0"]


def test_a_duration_past_several_later_kernels_is_clipped_but_a_small_overlap_is_kept(tmp_path):
    t = TraceBuilder()
    kernels = [t.launch(100) for _ in range(8)]
    kernels[1]["dur"] = 5_000_000
    kernels[5]["dur"] = 102.2
    figures, warnings = result(t.save(tmp_path))
    assert figures["totals"]["kernel_us"] == pytest.approx(6 * 100 + 101 + 102.2)
    assert warnings[0].startswith("clipped 1 corrupt duration")


def test_the_time_of_a_launch_without_its_kernel_is_not_called_idle(tmp_path):
    t = TraceBuilder()
    t.launch(10)
    t.host(12)
    t.call("LaunchKernel")
    t.host(996)
    t.launch(10)
    figures, warnings = result(t.save(tmp_path))
    assert figures["budget"]["unexplained"] >= 996
    assert figures["findings"] == []
    assert warnings[0].startswith("1 kernel launch without a kernel")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (gzip.compress(b""), "it is empty"),
        (b"\x00\x01\x02 not a trace", "not a trace"),
        (b'{"hello": 1}', "no `traceEvents`"),
        (b'{"traceEvents": []}', "no GPU work and no ops"),
        (b'{"traceEvents": [1, "two", null]}', "no GPU work and no ops"),
        (b"\x1f\x8b" + bytes(range(200)), "gzip data is damaged"),
        (b'[{"name": "' + b"x" * 3_000_000, "larger than the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_trace_gets_one_message(cli, tmp_path, monkeypatch, content, cause):
    monkeypatch.setattr(stream, "MAX_EVENT_BYTES", 1 << 20)
    outcome = cli("report", written(tmp_path, content), "--json", tmp_path / "out.json")
    assert (outcome.status, outcome.out) == (2, "")
    assert outcome.err.startswith(f"error: {tmp_path / 'awkward.json'}: ")
    assert cause in outcome.err
    assert not (tmp_path / "out.json").exists()


def test_json_that_nests_deeper_than_the_stack_gets_one_message(cli, tmp_path):
    levels = 10**7  # more than any Python has room for: newer ones count bytes of stack, not calls
    content = b'[{"cat": "kernel", "args": {"x": ' + b"[" * levels + b"]" * levels + b"}}]"
    outcome = cli("report", written(tmp_path, content))
    assert (outcome.status, outcome.out) == (2, "")
    assert "nests deeper" in outcome.err


@pytest.mark.parametrize("category", [None, "cpu_op"])
def test_an_instant_is_no_event_without_a_valid_time(tmp_path, monkeypatch, category):
    t = sample()
    t.events.sort(key=lambda event: event["cat"] != "cpu_op")
    instant = {"ph": "i", "name": "[memory]", "pid": 100, "tid": 1, "ts": ORIGIN}
    t.events[8:8] = [instant | ({"cat": category} if category else {})] * 20
    monkeypatch.setattr(compression, "CHUNK_BYTES", 700)
    assert result(t.save(tmp_path, "memory.json")) == result(sample().save(tmp_path))
    del t.events[0]["dur"]
    assert result(t.save(tmp_path))[1] == ["left out 1 event without a valid time"]


@pytest.mark.parametrize("seed", range(60))
def test_damage_gives_a_consistent_report_or_a_message(cli, tmp_path, seed):
    rng, t = random.Random(seed), sample()
    odd = [None, -1, 0, 1e300, 2**70, "x", [], {}, [[-3]], True, 4e15, [1, 2]]
    for event in rng.sample(t.events, 6):
        target = rng.choice([event, event["args"] or event])
        target[rng.choice(list(target))] = rng.choice(odd)
    text = bytearray(text_of(t).encode())
    for _ in range(rng.randrange(3)):
        text[rng.randrange(len(text))] = rng.randrange(256)
    outcome = cli("report", written(tmp_path, bytes(text)), "--json", "-")
    assert outcome.status in (0, 2)
    if outcome.status == 0:
        report = outcome.json
        assert sum(report["budget"].values()) == pytest.approx(report["totals"]["window_us"])
        assert sum(op["launches"] for op in report["ops"]) == report["totals"]["launches"]
