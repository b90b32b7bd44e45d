import json
import random
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt
from support.needs import shared_path
from support.traces import TraceBuilder

import rooflight
from rooflight.report import markdown

HOSTILE = "<img src=x> [a](//b) **c** _d_ `e` | ~~f~~ $g$ &amp; \\ ![h](i) ``` @j #1 :k: www.l.m"
OUR_TAGS = {"h3", "p", "strong", "code", "pre", "ol", "ul", "li", "blockquote"}
OUR_TAGS |= {"table", "thead", "tbody", "tr", "th", "td"}


class Rendered(HTMLParser):
    """As a renderer that allows raw HTML shows it."""

    def __init__(self, source):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(source))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data.replace("\N{WORD JOINER}", "")


def saved(folder, name="trace.json", dur=900):
    built = TraceBuilder()
    for _ in range(3):
        with built.step():
            with built.frame(f"{HOSTILE}.py(7): {HOSTILE}"):
                built.host(3000)
            built.kernel(HOSTILE, [8], dur=dur, name=HOSTILE)
            built.kernel("aten::mm", [4096, 4096], [4096, 4096], dur=400)
            built.sync()
    return built.save(folder, name)


@pytest.mark.parametrize("seed", range(5))
def test_any_text_comes_out_as_it_went_in(seed):
    choose = random.Random(seed).choices
    for _ in range(300):
        words = " ".join("".join(choose("\\`*_[]()<>|~$&#@:!-+=.1a w\n", k=9)).split())
        for written in (markdown.text(words), markdown.code(words)):
            alone = Rendered(written)
            assert alone.text.strip() == words and set(alone.tags) <= {"p", "code"}, written
            cell = Rendered(markdown.table(["a", "b"], [[written, "end"]], "< <"))
            assert cell.text.split() == ["a", "b", *words.split(), "end"], written


def test_mentions_references_links_and_formulas_are_broken_up():
    written = markdown.text("@team #12 http://a.b www.a.b $x$ :tada:")
    assert not any(
        active in written for active in ("@team", "#12", "http://", "www.a", " $x", " :tada")
    )


@pytest.mark.parametrize("command", ["report", "diff", "predict", "job"])
def test_a_traces_text_stays_text(command, cli, tmp_path):
    trace, slower = saved(tmp_path, "[x](y).json"), saved(tmp_path, "<b>.json", dur=2000)
    arguments = {
        "report": ["report", trace],
        "diff": ["diff", trace, slower],
        "predict": ["predict", trace, "--on", "B200"],
        "job": ["report", trace, slower, "--workers", "1"],
    }[command]
    outcome = cli(*arguments, "--markdown", "-", "--json", tmp_path / "result.json")
    page = Rendered(outcome.out)
    assert set(page.tags) <= OUR_TAGS and "table" in page.tags
    verdict = json.loads((tmp_path / "result.json").read_text())["verdict"]
    assert verdict.replace("`", "") in page.text.replace("`", "")
    assert {"diff": "<b>.json", "predict": "[x](y).json"}.get(command, "<img src=x>") in page.text


def test_a_file_holds_what_the_api_gives_and_the_terminal_still_has_its_summary(cli, tmp_path):
    trace, path = shared_path("data/real-fixes/rtx5080-graph.before.json.gz"), tmp_path / "a.md"
    outcome = cli("report", trace, "--markdown", path)
    assert "1. launch-bound" in outcome.out and f"Wrote {path}" in outcome.out
    report = rooflight.analyze(trace)
    assert path.read_text() == report.to_markdown()
    shown = Rendered(path.read_text()).text
    assert all(action in shown for action in report.findings["action"] if "`" not in action)


def test_only_one_output_goes_to_standard_output(cli):
    outcome = cli("report", "absent", "--markdown", "-", "--json", "-")
    assert outcome.status == 2 and "standard output" in outcome.err
