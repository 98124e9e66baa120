"""These tests run on Windows, and those in host/ on the Linux that runs Wine.

`make test-windows` runs both. Elsewhere they are not collected.
"""

import os
import sys

import pytest

collect_ignore_glob = [] if "WINE_SCRIPTS_DIRECTORY" in os.environ else ["host/*"]
if sys.platform != "win32":
    collect_ignore_glob += ["test_*.py"]


@pytest.fixture(autouse=True)
def change_to_project_directory(tmp_path, monkeypatch):
    """Its name has a space, shell syntax, and letters inside and outside the ANSI code page."""
    directory = tmp_path / "Zoë's $模型 (1)"
    directory.mkdir()
    monkeypatch.chdir(directory)
