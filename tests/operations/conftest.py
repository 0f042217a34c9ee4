from concurrent.futures import ThreadPoolExecutor

import pytest


@pytest.fixture
def threads():
    pool = ThreadPoolExecutor(50)
    yield pool
    pool.shutdown(wait=False)
