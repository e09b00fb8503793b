import faulthandler
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import pytest

# qemu computes floats in software.
_PATIENCE_SECONDS = 900 if "UNDER_QEMU" in os.environ else 90


def _watched(function, *arguments):
    faulthandler.enable()
    faulthandler.dump_traceback_later(_PATIENCE_SECONDS, exit=True)
    try:
        return function(*arguments)
    finally:
        faulthandler.cancel_dump_traceback_later()


class Child:
    """Calls functions in another process, so that a fault or a hang fails one test and not the whole run."""

    def __init__(self):
        self._start()

    def _start(self):
        self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

    def __call__(self, function, *arguments):
        try:
            return self.pool.submit(_watched, function, *arguments).result()
        except BrokenProcessPool:
            self._start()
        pytest.fail(f"{function.__name__}{arguments} crashed or hung", pytrace=False)


@pytest.fixture(scope="package")
def in_child(private_code_cache):
    child = Child()
    yield child
    child.pool.shutdown()
