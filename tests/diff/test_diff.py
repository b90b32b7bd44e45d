"""`rooflight diff` on constructed and real traces."""

import gzip
import json
import random
from pathlib import Path

import pytest
from support import system_profilers
from support.browser import chromium, visit
from support.needs import shared_path
from support.traces import H100, MI300X, TraceBuilder

from rooflight._api.diff import diff
from rooflight._api.report import analyze

SAMPLE = Path(__file__).parents[1] / "samples" / "report-v1" / "report.json"
MM = ("aten::mm", [512, 256], [256, 1024])
ADD = ("aten::add", [512, 1024], [512, 1024])


def program(*kernels, steps=2, host=0, device=H100, marks=None, warm_up=0):
    """Each step is `host` of host work, then the kernels (op, arguments..., time), then a sync."""
    builder = TraceBuilder(device)
    if warm_up:
        builder.kernel(*MM, dur=warm_up)
        builder.sync()
    for number in range(steps):
        name = f"ProfilerStep#{number}" if marks is None else marks[number % len(marks)]
        with builder.range("user_annotation", name):
            builder.host(host)
            for *call, dur in kernels:
                builder.kernel(*call, dur=dur)
            builder.sync()
    return builder


@pytest.fixture
def save(tmp_path):
    return lambda *builders: [one.save(tmp_path, f"{i}.json") for i, one in enumerate(builders)]


def assert_parts_sum(document):
    tables = ["changes", "by_op", "causes"][: 3 if document["per"] == "step" else 2]
    for table in tables:
        for key in ("before_us", "after_us", "change_us"):
            assert sum(row[key] for row in document[table]) == pytest.approx(
                document[key], abs=1e-3
            )
    assert document["change_us"] == pytest.approx(
        document["after_us"] - document["before_us"], abs=1e-5
    )


def test_a_slowed_op_comes_first_with_its_amount_per_step(save):
    before, after = program((*MM, 300), (*ADD, 100)), program((*MM, 300), (*ADD, 140), steps=5)
    document = diff(*save(before, after)).to_dict()
    # A call and its latency, the two kernels with a gap between, and waking from the sync.
    assert document["before_us"] == 4 + 6 + 300 + 1 + 100 + 2
    assert document["change_us"] == 40
    first, *others = document["changes"]
    assert (first["name"], first["change_us"], first["after_call_us"]) == ("aten::add", 40, 140)
    assert all(other["change_us"] == 0 for other in others)
    assert (document["causes"][0]["cause"], document["causes"][0]["change_us"]) == ("compute", 40)


def test_host_work_comes_first_when_it_is_the_change(save):
    found = diff(*save(program((*MM, 300), host=2000), program((*MM, 301), host=3000)))
    assert found.changes.select("kind", "change_us").rows() == [("idle", 1000), ("op", 1)]
    causes = {one["cause"]: one["change_us"] for one in found.to_dict()["causes"]}
    assert causes["idle_host_work"] == 1000


def test_idle_time_that_absorbs_a_slower_op_does_not_come_before_it(save):
    def host_bound(dur):
        builder = TraceBuilder()
        with builder.step():
            for size in (64, 128):
                builder.kernel("aten::mm", [size, 8], [8, 8], dur=dur)
                builder.host(500)
        return builder

    document = diff(*save(host_bound(10), host_bound(60))).to_dict()
    assert document["change_us"] == 0
    assert [row["change_us"] for row in document["changes"]] == [50, 50, -100]


def test_the_headline_names_a_change_in_the_direction_of_the_whole(save):
    paths = save(program((*MM, 500)), program((*ADD, 300), ("aten::neg", [8], 250)))
    assert (
        diff(*paths).to_dict()["verdict"].endswith("increase is add, +300 us, against mm, -500 us.")
    )
    assert (
        diff(*paths[::-1])
        .to_dict()["verdict"]
        .endswith("decrease is add, -300 us, against mm, +500 us.")
    )


def test_warm_up_outside_the_steps_is_no_change(save):
    document = diff(*save(program((*MM, 300)), program((*MM, 300), warm_up=9000))).to_dict()
    assert {row["change_us"] for row in document["changes"]} == {0}


def test_a_step_that_the_recording_cut_off_is_no_change(save):
    whole, cut = (program((*MM, 300), (*ADD, 100), (*ADD, 100)) for _ in range(2))
    with cut.range("user_annotation", "ProfilerStep#2"):
        cut.kernel(*MM, dur=300)
    document = diff(*save(whole, cut)).to_dict()
    assert {row["change_us"] for row in (document, *document["changes"])} == {0}


def with_a_stall(*marks):
    builder = TraceBuilder()
    for number, mark in enumerate(marks or [f"ProfilerStep#{number}" for number in range(5)]):
        with builder.range("user_annotation", mark):
            if number == 2:
                builder.call("LaunchKernel", until=builder.now + 50_000)
            builder.kernel(*MM, dur=300)
            builder.sync()
    return builder


def test_a_stall_in_one_step_is_no_change(save):
    document = diff(*save(with_a_stall(), program((*MM, 300)))).to_dict()
    assert {row["change_us"] for row in (document, *document["changes"])} == {0}
    assert document["before"]["steps"] == 4


def test_a_report_without_a_typical_step_equals_its_own_trace(save, tmp_path):
    (trace,), saved = save(with_a_stall()), tmp_path / "old.json"
    report = analyze(trace).to_dict()
    del report["step_budget"]
    for row in (*report["steps"], *report["ops"]):
        for key in ("typical", "typical_calls", "typical_us"):
            row.pop(key, None)
    saved.write_text(json.dumps(report))
    document = diff(saved, trace).to_dict()
    assert (document["before_us"], document["change_us"]) == (312 + 50_000 / 5, 0)
    assert "all steps count" in document["warnings"][-1]


def test_a_stall_does_not_make_the_same_mix_of_phases_incomparable(save):
    marks = ["step[EXTEND bs=1 toks=512]", *["step[DECODE bs=32]"] * 4]
    paths = save(with_a_stall(*marks), program((*MM, 300), steps=5, marks=marks))
    assert diff(*paths).to_dict()["change_us"] == -50_000 / 5


def test_the_table_of_changes_has_the_same_columns_when_it_is_empty(save):
    paths = save(program((*MM, 300), marks=["part"]), program((*ADD, 9), marks=["part"]))
    empty, full = diff(*paths).changes, diff(SAMPLE, SAMPLE)
    assert (empty.height, empty.schema) == (0, full.changes.schema)
    assert full.changes.to_dicts() == full.to_dict()["changes"]


def test_an_op_s_time_is_per_gpu(tmp_path):
    one, slow = program((*MM, 300)), program((*MM, 400))
    paths = [
        system_profilers.nsight(tmp_path, *builders, name=name)
        for name, builders in (("a", [one]), ("b", [slow, slow]))
    ]
    first = diff(*paths).to_dict()["changes"][0]
    assert (first["before_us"], first["after_us"], first["after_calls"]) == (300, 400, 1)


def random_program(rng, marks):
    builder = TraceBuilder(rng.choice([H100, MI300X]))
    builder.work(0, "earlier", rng.randrange(1, 200), 0)
    for number in range(rng.randint(1, 3)):
        with builder.range("user_annotation", f"{marks}#{number}"):
            for _ in range(rng.randint(1, 8)):
                builder.host(rng.choice([0, 30, 1500]))
                size = [rng.choice([8, 16])] * 2
                with builder.op(rng.choice(["aten::mm", "aten::add", "my::op"]), size, size):
                    kernel = rng.choice(["a", "b", "ncclDevKernel"])
                    builder.launch(rng.randrange(1, 400), kernel, stream=rng.choice([7, 9]))
            if rng.random() < 0.5:
                builder.sync()
    return builder


def test_parts_always_sum_and_swapping_sides_negates(save):
    rng = random.Random(1)
    for marks in ["ProfilerStep"] * 9 + ["range"] * 3:
        before, after = map(analyze, save(random_program(rng, marks), random_program(rng, marks)))
        forward, backward = diff(before, after).to_dict(), diff(after, before).to_dict()
        assert_parts_sum(forward)
        assert {row["change_us"] for row in diff(after, after).to_dict()["changes"]} == {0}
        if marks == "ProfilerStep":
            report = before.to_dict()
            if not report["steps"][-1]["partial"]:
                assert forward["before_us"] == pytest.approx(report["totals"]["step_us"], abs=1e-3)
            assert sorted(row["change_us"] for row in forward["changes"]) == sorted(
                -row["change_us"] for row in backward["changes"]
            )


def test_without_steps_calls_are_compared_and_their_number_is_no_change(save, cli):
    before = program((*MM, 300), (*ADD, 100), steps=4, marks=["part"])
    after = program((*MM, 330), ("aten::neg", [8], 5), steps=3, marks=["part"])
    paths = save(before, after)
    document = cli("diff", *paths, "--json", "-").json
    assert (document["per"], document["not_comparable"]) == ("call", "neither trace marks steps")
    assert (document["before_us"], document["after_us"]) == (4 * 300, 4 * 330)
    assert [(row["name"], row["match"]) for row in document["unmatched"]] == [
        ("aten::add", "removed"),
        ("aten::neg", "added"),
    ]
    assert "not comparable" in cli("diff", *paths).out
    refused = cli("diff", *paths, "--fail-above", "50")
    assert (refused.status, refused.out) == (2, "")
    assert "neither trace marks steps" in refused.err


def test_steps_of_another_phase_mix_do_not_compare_until_one_is_chosen(save):
    decode, prefill = "step[DECODE bs=32]", "step[EXTEND bs=1 toks=512]"
    paths = save(
        program((*MM, 300), steps=2, marks=[prefill, decode]),
        program((*MM, 300), steps=4, marks=[prefill, decode, decode, decode]),
    )
    assert "3 decode" in diff(*paths).to_dict()["not_comparable"]
    assert diff(*paths).step_change is None
    assert diff(*paths, steps="decode").to_dict()["per"] == "step"


def test_a_change_within_the_spread_of_the_steps_is_called_noise(save):
    def uneven(extra):
        builder = TraceBuilder()
        for dur in (300, 400 + extra):
            with builder.step():
                builder.kernel(*MM, dur=dur)
                builder.sync()
        return builder

    assert "may be noise" in diff(*save(uneven(0), uneven(20))).to_dict()["warnings"][0]
    assert diff(*save(uneven(0), program((*MM, 900)))).to_dict()["warnings"] == []


@pytest.mark.parametrize(
    ("dur", "limit", "status"), [(538, "10", 0), (539, "10%", 1), (400, "0", 0)]
)
def test_fail_above_gates_on_the_step(save, cli, tmp_path, dur, limit, status):
    paths, saved = save(program((*MM, 488)), program((*MM, dur))), tmp_path / "diff.json"
    outcome = cli("diff", *paths, "--fail-above", limit, "--json", saved)
    assert outcome.status == status
    assert ("above the limit of 10%" in outcome.err) == bool(status)
    document = json.loads(saved.read_text())
    assert (document["before_us"], document["check"]["passed"]) == (500, not status)


@pytest.mark.parametrize("limit", ["five", "nan", ""])
def test_a_limit_must_be_a_number(save, cli, limit):
    (path,) = save(program((*MM, 300)))
    assert cli("diff", path, path, "--fail-above", limit).status == 2


def test_an_input_is_never_overwritten(save, cli):
    before, after = save(program((*MM, 300)), program((*MM, 400)))
    content = after.read_bytes()
    for option in ("--json", "--html"):
        assert "overwrite an input" in cli("diff", before, after, option, after).err
    assert after.read_bytes() == content


def without_paths(document):
    return {**document, **{side: {**document[side], "path": None} for side in ("before", "after")}}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_saved_reports_give_what_their_traces_give(save, cli, tmp_path, encoding):
    traces = save(program((*MM, 300), warm_up=50), program((*MM, 350), (*ADD, 20), device=MI300X))
    reports = [tmp_path / "before.json", tmp_path / "after.json.gz"]
    for trace, path, pack in zip(traces, reports, (bytes, gzip.compress), strict=True):
        report = cli("report", trace, "--json", "-").json
        report["from_a_later_version"] = report["ops"][0]["also_new"] = {"x": [1]}
        path.write_bytes(pack(json.dumps(report, sort_keys=True).encode(encoding)))
    assert without_paths(diff(*reports).to_dict()) == without_paths(diff(*traces).to_dict())


def test_a_report_of_schema_1_opens(save):
    (trace,) = save(program((*MM, 360), (*ADD, 100)))
    document = diff(SAMPLE, trace).to_dict()
    assert (document["before_us"], document["change_us"]) == (413, 60)
    assert (document["changes"][0]["name"], document["changes"][0]["match"]) == ("aten::mm", "same")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: '{"schema": 2}', "schema 2, and this Rooflight reads up to 1"),
        (lambda text: text[: len(text) // 2], "damaged or cut off"),
        (lambda text: text.replace('"own_us": 600.0', '"own_us": "NaN"'), "$.ops[0].own_us"),
        (lambda text: text.replace('"own_us": 600.0', '"own_us": -5'), "$.ops[0].own_us"),
        (lambda text: text.replace('"schema": 1', '"schema": "1"'), "no `schema` number"),
        (lambda text: text.replace('"schema": 1', '"schema": 1, "ranks": []'), "several ranks"),
        (lambda text: json.dumps(diff(SAMPLE, SAMPLE).to_dict()), "not from `rooflight report`"),
        (lambda text: '{"schema": 1, "x": ' + "[" * 100_000, "damaged"),
        (lambda text: "", "empty"),
    ],
)
def test_a_bad_report_gets_one_message(tmp_path, cli, edit, message):
    path = tmp_path / "bad.json"
    path.write_text(edit(SAMPLE.read_text()))
    outcome = cli("diff", SAMPLE, path)
    assert outcome.status == 2
    assert outcome.err.startswith(f"error: {path}: ")
    assert message in outcome.err


def test_what_cannot_be_compared_is_refused(save, cli, tmp_path):
    save(program((*MM, 300)), program((*MM, 300)))
    assert "one rank at a time" in cli("diff", SAMPLE, tmp_path).err
    assert "steps cannot be chosen" in cli("diff", SAMPLE, SAMPLE, "--steps", "1").err
    assert "no such file" in cli("diff", SAMPLE, tmp_path / "absent.json").err


@pytest.mark.parametrize("marks", [None, ["part"]])
def test_names_stay_text_on_the_page_and_in_the_terminal(save, cli, tmp_path, marks):
    name = "x\x1b[2J</td><img src=x onerror=alert`1`>" + "y" * 300
    before = program((name, [8], 50), (*ADD, 10), marks=marks)
    paths = save(before, program((name, [8], 90), (*MM, 10), marks=marks))
    outcome = cli("diff", *paths, "--html", tmp_path / "diff.html")
    *summary, _ = outcome.out.splitlines()
    assert "\x1b" not in outcome.out
    assert max(map(len, summary)) <= 80
    with chromium() as browser, visit(browser, tmp_path / "diff.html") as seen:
        assert seen.page.locator("img").count() == 0
        first = seen.page.locator("#changes tbody tr").first.inner_text()
        assert ("+80 µs" if marks else "+40 µs") in first


def real(name):
    return shared_path(f"data/traces/{name}")


def test_a_real_trace_against_itself_and_against_a_slowed_copy(tmp_path):
    path = real("mi300x-bert.json.gz")
    same = diff(path, path).to_dict()
    assert {row["change_us"] for row in (same, *same["changes"], *same["causes"])} == {0}
    trace = json.loads(gzip.decompress(path.read_bytes()))
    slowed = [e for e in trace["traceEvents"] if e.get("cat") == "kernel" and "Gelu" in e["name"]]
    for event in slowed:
        event["dur"] += 7
    (tmp_path / "slow.json").write_text(json.dumps(trace))
    document = diff(path, tmp_path / "slow.json").to_dict()
    assert document["changes"][0]["name"] == document["by_op"][0]["name"] == "aten::gelu"
    assert document["by_op"][0]["change_us"] == pytest.approx(7 * len(slowed), abs=1e-3)
    assert_parts_sum(document)


def test_qwen_lines_up_op_by_op_across_vendors():
    document = diff(real("h100-qwen.json.gz"), real("mi300x-qwen.json.gz")).to_dict()
    ops = [row for row in document["changes"] if row["kind"] == "op"]
    assert document["matched_share"] == 1
    assert {row["match"] for row in ops} == {"same"}
    assert all(row["before_calls"] == row["after_calls"] for row in ops)
    assert_parts_sum(document)


def test_the_nsight_cuts_compare_by_op_and_per_call():
    document = diff(real("h100x2-nsys-before.sqlite"), real("h100x2-nsys-after.sqlite")).to_dict()
    assert (document["per"], document["matched_share"]) == ("call", 1)
    assert not any("op_id" in row["name"] for row in document["changes"])
    assert "flash_attn::_flash_attn_forward" in [row["name"] for row in document["by_op"][:2]]
    assert_parts_sum(document)
