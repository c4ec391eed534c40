import sys
import warnings
from importlib import import_module

import pytest

from torchmc.app.sweeps import SweepFolder


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command in this process, which spares it three seconds of imports. Gives what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HYDRA_FULL_ERROR", "0")
    monkeypatch.delenv("HYDRA_FULL_ERROR")
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)

    def run_command(module, *arguments, ok=True):
        monkeypatch.setattr(sys, "argv", [module, *map(str, arguments)])
        monkeypatch.setattr(SweepFolder, "path", None)
        status = None
        try:
            import_module(f"torchmc.{module}").main()
        except SystemExit as stop:
            status = stop.code
        printed = "".join(capsys.readouterr()) + str(status or "")
        assert (not status) == ok, printed
        return printed

    return run_command
