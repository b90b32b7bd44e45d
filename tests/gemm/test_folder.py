"""`gemm show` on a folder."""

from gemm.builders import as_list, config, logic, save, solution


def test_files_are_found_at_any_depth_and_a_bad_one_stops_nothing(cli, tmp_path):
    save(tmp_path / "gfx942/Equality/a.yaml", as_list(logic([solution(StreamK=3), solution()])))
    save(tmp_path / "b.yaml", logic([solution(StreamK=3)]))
    save(tmp_path / "sweep.yaml", config([{"DepthU": [16, 32]}]))
    save(tmp_path / ".git/hidden.yaml", logic([solution()]))
    (tmp_path / "broken.yaml").write_text("a: [")
    (tmp_path / "notes.txt").write_text("not a library")
    shown = cli("gemm", "show", tmp_path, "--json", "-").json
    assert (len(shown["files"]), shown["solutions"], shown["size_rows"]) == (3, 3, 3)
    assert shown["policies"] == {"None/StaticGrid": 1, "StreamK/StaticGrid": 2}
    assert [file["file"] for file in shown["skipped"]] == [str(tmp_path / "broken.yaml")]
    text = cli("gemm", "show", tmp_path).out
    assert "gfx942/Equality/a.yaml" in text
    assert "1 file could not be read" in text


def test_a_folder_without_a_library_is_refused(cli, tmp_path):
    (tmp_path / "other.yaml").write_text("name: value")
    result = cli("gemm", "show", tmp_path)
    assert result.status == 2
    assert "not a TensileLite file" in result.err
