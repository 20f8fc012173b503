import gc
import logging
import os
import signal
import sys
from pathlib import Path

import helpers
import pytest
from hypothesis import settings

from longstride.runtime.pools import ThisProcess

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

gc.set_threshold(50_000)  # With torch and Numba imported, a full collection is slow.

# A shell's background job ignores SIGINT, and so would the commands that the Ctrl-C tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def warned(caplog, monkeypatch):
    """What Longstride logs, even after a test has run its command line in this process."""
    monkeypatch.setattr(logging.getLogger("longstride"), "propagate", True)
    return caplog


@pytest.fixture
def in_this_process(request, monkeypatch):
    """Run commands and trials without new processes, which take seconds to start. Make no film.

    A result doesn't depend on where its trials ran, as tests/runtime shows with real workers.
    """
    if request.node.get_closest_marker("real_workers"):
        return
    monkeypatch.setattr(helpers, "run_command", helpers.by_calling_main)
    logger = logging.getLogger("longstride")
    for name in ("handlers", "propagate"):  # which the command line sets for good
        monkeypatch.setattr(logger, name, getattr(logger, name))
    monkeypatch.setattr("longstride.studies.launch._pool", lambda plan, options: ThisProcess())
    monkeypatch.setattr("longstride.studies.launch._film", lambda spec, folder, pool: None)


@pytest.fixture(autouse=True)
def _figures_only_where_checked(request, monkeypatch):
    """Build each report's figures, but spend seconds on their PNG and PDF only if a test asks.

    A command in a new process always writes them.
    """
    if not request.node.get_closest_marker("renders_figures"):
        monkeypatch.setattr("longstride.report.page._figure_bytes", lambda figure, file_format: b"")


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    """Each test works in an empty folder, and its commands can import the toys.

    The modules that a test writes and imports are forgotten afterwards, and their folders leave the
    import path. Otherwise a later test could find them in place of its own of the same name.
    """
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    monkeypatch.setattr(sys, "path", list(sys.path))
    imported_before = set(sys.modules)
    yield
    for name in sys.modules.keys() - imported_before:
        if str(getattr(sys.modules[name], "__file__", "")).startswith(str(tmp_path)):
            del sys.modules[name]
