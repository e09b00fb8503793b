import os
import zlib

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption(
        "--share", type=float, default=100, help="run this percentage of the tests, for slow hosts"
    )


def pytest_collection_modifyitems(config, items):
    """A test's name decides, so every run has the same sample, and a larger sample holds a smaller one."""
    kept, left = [], []
    for item in items:
        is_drawn = zlib.crc32(item.nodeid.encode()) < config.getoption("share") / 100 * 2**32
        (kept if is_drawn else left).append(item)
    config.hook.pytest_deselected(items=left)
    items[:] = kept


@pytest.fixture(autouse=True, scope="session")
def private_code_cache(tmp_path_factory):
    """Keep compiled code out of the user's own cache."""
    os.environ["TFEMU_CACHE_DIR"] = str(tmp_path_factory.mktemp("code-cache"))
