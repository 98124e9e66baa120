"""A thread pool that an interrupt of the main thread stops promptly."""

from concurrent.futures import CancelledError, ThreadPoolExecutor

THREAD_COUNT = 2


class CancellablePool(ThreadPoolExecutor):
    """Leaving its ``with`` block cancels all tasks. Long ones call ``raise_if_cancelled``."""

    _is_cancelled = False

    def __exit__(self, *exception_info: object) -> None:
        self._is_cancelled = True
        self.shutdown(cancel_futures=True)

    def raise_if_cancelled(self) -> None:
        if self._is_cancelled:
            raise CancelledError
