import json
from dataclasses import dataclass

import pytest

from rooflight.cli.main import main


def pytest_make_parametrize_id(val, argname):
    """Parallel workers must agree on ids, and gzipped bytes hold the time that they were made."""
    return argname if isinstance(val, bytes) else None


@pytest.fixture(autouse=True)
def _usual_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Run `rooflight ...` in this process. An unexpected exception fails the test."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Outcome(stop.value.code or 0, *capsys.readouterr())

    return run
