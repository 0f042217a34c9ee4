from tests.images.conftest import agent, registry  # noqa: F401
from tests.sandbox.conftest import pytest_asyncio_loop_factories, vm_program  # noqa: F401
