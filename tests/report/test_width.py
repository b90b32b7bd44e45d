"""Every command's text fits the terminal."""

import random
import re

import pytest
from support.needs import shared_path

from rooflight.core.terminal import laid_out_for, table

COMMANDS = [
    "report traces/mi300x-resnet-train.json.gz",
    "report traces/h100-bert.json.gz --by op",
    "report traces/h100-bert.json.gz --by module",
    "report traces/h100-bert.json.gz --by stage",
    "report traces/mi300x-vllm-decode.json.gz",
    "report traces/two-ranks --workers 1",
    "report ggml/smollm2-135m-q8-nofa.json.gz --device MI300X",
    "graph ggml/smollm2-135m-q8-nofa.json.gz",
    "predict traces/h100-bert.json.gz --on B200,MI300X",
    "diff traces/h100-bert.json.gz traces/mi300x-bert.json.gz",
    "diff real-fixes/rtx5080-graph.before.json.gz real-fixes/rtx5080-graph.after.json.gz",
    "devices",
    "devices MI300X",
    "gemm plan 5120 5120 4096 --device MI300X --tile 256x256x64",
    "gemm show tensile/logic",
    "fold fold/attention.hip.mlir",
]


@pytest.mark.parametrize("command", COMMANDS)
def test_no_line_is_longer_than_a_narrow_terminal(command, cli, monkeypatch):
    monkeypatch.chdir(shared_path("data"))
    monkeypatch.setenv("COLUMNS", "60")
    outcome = cli(*command.split())
    assert outcome.status == 0 and outcome.out
    # A path or a word of a command stays whole, so that it can be copied.
    long = [line for line in outcome.out.splitlines() if len(line) > 60]
    assert [line for line in long if max(map(len, line.split())) < 40] == []


def test_a_wide_terminal_shows_names_that_the_usual_one_cuts(cli, monkeypatch):
    trace = shared_path("data/traces/h100-bert.json.gz")
    usual = cli("report", trace, "--by", "op").out
    monkeypatch.setenv("COLUMNS", "160")
    wide = cli("report", trace, "--by", "op").out
    assert "..." in usual and "..." not in wide


@pytest.mark.parametrize("seed", range(20))
def test_a_narrowed_table_loses_no_figure_and_no_word(seed):
    rng = random.Random(seed)

    def words():
        return " ".join("abcdefgh"[: rng.randint(1, 8)] for _ in range(rng.randint(1, 9)))

    rows = [(words(), rng.randrange(10**6), words()) for _ in range(5)]
    columns = rng.randint(40, 100)
    with laid_out_for(columns):
        lines = "\n".join(table(rows, "<30 >12 <")).splitlines()
    assert max(map(len, lines)) <= columns
    given = " ".join(f"{first} {number:,} {last}" for first, number, last in rows)
    assert sorted(re.findall(r"\S+", " ".join(lines))) == sorted(given.split())
