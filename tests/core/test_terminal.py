"""Terminal tables and paragraphs."""

from rooflight.core.terminal import USUAL_WIDTH, table, wrap


def test_a_column_is_as_wide_as_its_cells_or_its_least_width():
    rows = [["op", "calls", "note"], ["softmax", 12345, "x"], ["..."]]
    assert table(rows, "< >8 <") == ["op          calls  note", "softmax    12,345  x", "..."]


def test_a_long_word_is_broken_only_where_it_need_not_be_copied():
    path = "/a" * USUAL_WIDTH
    assert max(map(len, wrap(f"see {path}"))) == USUAL_WIDTH
    assert wrap(f"see {path}", "  ", "", whole_words=True) == ["see", f"  {path}"]
