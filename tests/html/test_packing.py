import importlib.util

import numpy as np
import polars as pl
import pytest
from support.pages import page_data, random_run, unpacked, write_page

from rooflight.core.errors import RooflightError
from rooflight.report.trace.page import build as page
from rooflight.report.trace.page import view
from rooflight.report.trace.page.packing import Names, Packer, Rising, packed_plotly


@pytest.mark.parametrize("seed", range(20))
def test_integer_columns_come_back_unchanged(seed):
    random = np.random.default_rng(seed)
    reach = 2 ** int(random.integers(0, 51))
    values = random.integers(-reach, reach, random.integers(0, 50))
    packer = Packer(100)
    packer.add("one", {"plain": values, "rising": Rising(values), "flags": values > 0})
    assert unpacked(packer.pack({}))["tables"]["one"] == {
        "plain": values.tolist(),
        "rising": values.tolist(),
        "flags": [int(value > 0) for value in values],
    }


def test_text_is_stored_once_made_printable_and_cut():
    packer = Packer(30)
    kernel = "void at::fill<float>(float*)"
    packer.add("one", {"name": Names(pl.Series([kernel, None, kernel, "a\u202eb", "x" * 31]))})
    header = unpacked(packer.pack({}))
    assert header["tables"]["one"]["name"] == [0, -1, 0, 1, 2]
    assert header["strings"] == [kernel, "a\\u202eb", "x" * 27 + "..."]
    assert header["short"] == {"0": "fill"}
    assert packer.shortened_texts == 1


def test_a_missing_plotly_is_one_message(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(RooflightError, match="pip install"):
        packed_plotly.__wrapped__()


def test_100000_launches_fit_whole_with_room_for_the_chart(tmp_path):
    trace, path = random_run(100_000), tmp_path / "report.html"
    write_page(trace, path)
    assert path.stat().st_size + len(packed_plotly()) < 5_000_000
    assert page_data(path)["tables"]["launches"]["dur"] == trace.launches["dur_ns"].to_list()
    assert "every launch and every row is in this page" in path.read_text()


def test_a_page_that_would_be_too_large_drops_detail_but_keeps_totals(tmp_path, monkeypatch):
    monkeypatch.setattr(page, "MAX_PAGE_BYTES", 600_000)
    trace, path = random_run(40_000, names=6_000), tmp_path / "report.html"
    report = write_page(trace, path)
    tables, text = page_data(path)["tables"], path.read_text()
    assert path.stat().st_size < 600_000
    kept, rows = len(tables["launches"]["dur"]), len(tables["ops"]["name"])
    assert f"{kept:,} of the 40,000 launches are in this page" in text
    assert f"sums its {len(report['ops']) - rows + 1:,} shorter rows" in text
    assert sum(tables["ops"]["launches"]) == 40_000
    assert sum(tables["ops"]["gpu_us"]) == pytest.approx(trace.launches["dur_ns"].sum() / 1000)
    assert sum(tables["cause=compute"]["ns"]) == trace.launches["dur_ns"].sum()
    overview = {cause: sum(bins) / 1000 for cause, bins in tables["overview"].items()}
    assert overview == pytest.approx(report["budget"])


def test_many_steps_become_means_with_the_slowest_apart():
    lengths = [10.0] * 48
    lengths[5] = 50.0
    steps = [
        {"number": n, "phase": None, "partial": False, "window_us": us, "typical": n != 5}
        | {"budget": {"compute": us, "earlier_work": 0.0}}
        for n, us in enumerate(lengths)
    ]
    bars = view.step_bars(steps, typical=9)
    assert [bar.window_us for bar in bars[:3]] == [10, (50 + 3 * 10) / 4, 10]
    assert [(bar.label, bar.note) for bar in bars[12:]] == [
        ("Step 9", "typical"),
        ("Step 5", "left out, slowest"),
    ]
