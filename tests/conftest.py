import sys

import pytest

from sawtooth.cli import main


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `sawtooth` in an empty folder, and returns its exit status, output and errors."""
    monkeypatch.chdir(tmp_path)
    for name in ("SAWTOOTH_STORE", "SAWTOOTH_SETTINGS"):
        monkeypatch.delenv(name, raising=False)

    def run_command(*words):
        monkeypatch.setattr(sys, "argv", ["sawtooth", *map(str, words)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return run_command
