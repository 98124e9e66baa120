"""The caches of this package's compiled kernels."""

from pathlib import Path

from specs.kernel_cache import KernelCache

_PACKAGE = Path(__file__).parent
_SOURCE_FILES = [*_PACKAGE.glob("worker/kernels/*.py"), _PACKAGE / "protocol/sample_buffer.py"]
KERNEL_CACHE = KernelCache(_SOURCE_FILES)
MASTER_KERNEL_CACHE = KernelCache([*_SOURCE_FILES, *_PACKAGE.glob("worker/master/*.py")])
