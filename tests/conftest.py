import logging
import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

# A shell's background job ignores SIGINT, and so would the commands that the Ctrl-C tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def warned(caplog, monkeypatch):
    """What Longstride logs, even after a test has run its command line in this process."""
    monkeypatch.setattr(logging.getLogger("longstride"), "propagate", True)
    return caplog


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    """Each test works in an empty folder, and its commands can import the toys."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
