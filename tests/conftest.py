"""Settings for all tests."""

import os
import warnings

from surrogates.progress import BUG_MESSAGE

# Qt needs system libraries even offscreen. Without them, all but the window's tests still run.
try:
    import PySide6.QtWidgets  # noqa: F401
except ImportError as error:
    warnings.warn(f"The window is not tested: {error}. See docs/monitor.md.", stacklevel=1)
    collect_ignore = ["harness/views/desktop"]
else:
    pytest_plugins = ["pytestqt.plugin"]


def pytest_configure(config):
    """Turn the warning about a learner bug into an error, in subprocesses too."""
    config.addinivalue_line("filterwarnings", f"error:{BUG_MESSAGE}")
    filters = [os.environ.get("PYTHONWARNINGS"), f"error:{BUG_MESSAGE}"]
    os.environ["PYTHONWARNINGS"] = ",".join(filter(None, filters))
