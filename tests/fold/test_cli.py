import subprocess
import sys

import pytest
from fold.mlir_tools import GEMMA, GEMMA_FOLDED
from fold.onnx_tools import gemma


@pytest.fixture(params=["mlir", "onnx"])
def model(request, tmp_path):
    """No suffix: the format is told from the contents."""
    path = tmp_path / "model"
    path.write_bytes(GEMMA.encode() if request.param == "mlir" else gemma().SerializeToString())
    return path


def test_without_an_output_it_only_reports(cli, model):
    before = model.read_bytes()
    outcome = cli("fold", model)
    assert (outcome.status, outcome.err) == (0, "")
    assert "Nothing was written" in outcome.out
    assert max(map(len, outcome.out.splitlines()[1:])) <= 80
    assert (list(model.parent.iterdir()), model.read_bytes()) == ([model], before)


def test_check_fails_until_the_model_is_folded(cli, model):
    once, twice = model.with_name("once"), model.with_name("twice")
    assert cli("fold", model, "--check", "-o", once).status == 1
    assert cli("fold", once, "--check", "-o", twice).status == 0
    assert once.read_bytes() == twice.read_bytes() != model.read_bytes()


def test_json_on_standard_output_holds_the_diff_too(cli, model):
    found = cli("fold", model, "--diff", "--json", "-").json
    expected = {"mlir": (3, 0, "+  %h = arith.constant 512"), "onnx": (1, 1, "+out: [B, 0, 512]")}
    folded, kept, line = expected[found["format"]]
    assert (found["folded"], found["kept"], line in found["diff"]) == (folded, kept, True)
    assert cli("fold", model, "--diff").out.startswith(found["diff"])


@pytest.mark.parametrize("flag", ["-o", "--json"])
def test_the_input_is_never_overwritten(cli, model, flag):
    before = model.read_bytes()
    outcome = cli("fold", model, flag, model)
    assert (outcome.status, "overwrite" in outcome.err, model.read_bytes()) == (2, True, before)


def test_a_json_file_that_cannot_be_written_leaves_no_model_either(cli, model):
    assert cli("fold", model, "-o", model.with_name("out"), "--json", model.parent).status == 2
    assert list(model.parent.iterdir()) == [model]


def test_a_missing_file(cli, tmp_path):
    outcome = cli("fold", tmp_path / "absent.mlir")
    assert (outcome.status, "no such file" in outcome.err) == (2, True)


def test_text_from_the_file_cannot_drive_the_terminal(cli, tmp_path):
    path = tmp_path / "m.mlir"
    path.write_text(GEMMA.replace("@gemma", '@"\x1b[2J"'))
    shown = cli("fold", path, "--diff").out
    assert ("\x1b" in shown, shown.count(r"\x1b[2J")) == (False, 1 + 3)


def test_a_long_list_is_cut_unless_all_is_asked(cli, tmp_path):
    path = tmp_path / "m.mlir"
    path.write_text("// -----\n".join([GEMMA] * 10))
    assert "and 10 more" in cli("fold", path).out
    assert cli("fold", path, "--all").out.count("folded:") == 30


def test_without_the_extra_mlir_works_and_onnx_says_what_to_install(model):
    code = "import sys; sys.modules['onnx'] = None; from rooflight.cli.main import main; main()"
    output = model.with_name("out")
    done = subprocess.run(
        [sys.executable, "-c", code, "fold", model, "-o", output], capture_output=True, text=True
    )
    if model.read_bytes() == GEMMA.encode():
        assert output.read_text() == GEMMA_FOLDED
    else:
        assert (done.returncode, "pip install '.[onnx]'" in done.stderr) == (2, True)


def test_the_summary_leads_with_the_read_backs(cli, model):
    found = cli("fold", model, "--json", "-").json
    lead = cli("fold", model).out.splitlines()[1]
    assert lead.startswith("Read-backs")
    assert f": {found['readbacks_before']} before, {found['readbacks_after']} after." in lead
    if found["format"] == "mlir":
        assert (found["readbacks_before"], found["readbacks_after"]) == (3, 0)
