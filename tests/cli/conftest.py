import sys

import pytest

from jaxml import cli


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Run the command in this process. Returns (status, standard output, standard error)."""
    monkeypatch.chdir(tmp_path)

    def run(*args):
        monkeypatch.setattr(sys, "argv", ["jaxml", *map(str, args)])
        with pytest.raises(SystemExit) as end:
            cli.main()
        return (end.value.code, *capsys.readouterr())

    return run
