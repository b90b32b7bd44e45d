import re
import shutil

from support.needs import ROOT

from rooflight.devices import bundled_devices, load_device

NAMES = [device.name for device in bundled_devices()]


def test_the_list_has_a_row_a_device(cli):
    lines = cli("devices").out.splitlines()
    rows = {line[:23].strip(): line[23:].split() for line in lines}
    assert set(NAMES) <= set(rows)
    assert " ".join(rows["MI325X"]) == "304 256 6000 163 1307 2615 - 0.43*"
    assert lines[lines.index("AMD gfx950") + 1].split()[0] == "MI350X"
    assert [one["name"] for one in cli("devices", "--json", "-").json["devices"]] == NAMES


def test_everything_fits_80_columns(cli):
    for arguments in ([], *([name] for name in NAMES)):
        assert max(map(len, cli("devices", *arguments).out.splitlines())) <= 80


def test_a_figure_points_to_its_source(cli):
    lines = cli("devices", "h100").out.splitlines()
    mark = next(line for line in lines if line.startswith("matrix_fp32")).split()[2]
    assert any(line.startswith(f"{mark} Derived: no matrix unit") for line in lines)
    assert "borrowed from the GH200" in next(line for line in lines if "Memory latency" in line)


def test_a_devices_json_is_a_device_file(cli, tmp_path):
    assert cli("devices", "mi350x", "--json", tmp_path / "mine.json").status == 0
    assert load_device(tmp_path / "mine.json") == load_device("MI350X")


def test_the_input_is_not_overwritten(cli, tmp_path):
    sample = ROOT / "tests/samples/device/tracelens-arch.json"
    path = shutil.copy(sample, tmp_path)
    assert cli("devices", path, "--json", path).status == 2
    assert (tmp_path / sample.name).read_bytes() == sample.read_bytes()


def test_the_manual_names_every_device():
    manual = (ROOT / "docs/devices.md").read_text()
    beside_geforce = [name for name in NAMES if not re.match("RTX [2-5]0", name)]
    assert [name for name in beside_geforce if f"`{name}`" not in manual] == []


def test_units_are_those_of_the_reports(cli):
    for arguments in ([], *([name] for name in NAMES)):
        assert not re.search(r"TFLOPS|[KMG]iB", cli("devices", *arguments).out)
    assert re.search(r"Last cache +52.4 +MB", cli("devices", "h100").out)
