import uuid
from dataclasses import replace

import pytest

from innkeep.sandbox.interface import SandboxError
from tests.kubernetes import images
from tests.sandbox.harness import Session, prepare, read

# An image with neither Python nor a C library. Its agent is a shell script.
START = b"""#!/bin/sh
echo "$1 $GREETING $COLOUR $PWD" > /files/seen
exec httpd -f -p "$PORT"
"""


@pytest.fixture
def push(cluster):
    name = f"agent-{uuid.uuid4().hex[:8]}:1"

    def push(answer, **changes):
        files = images.busybox(cluster.tools) | {"start": START, "site/readiness": answer}
        settings = {
            "Entrypoint": ["/start"],
            "Cmd": ["one"],
            "WorkingDir": "/site",
            "Env": ["GREETING=hi", "COLOUR=red"],
        }
        return cluster.push(name, files, **settings | changes)

    return push


def from_image(program, image):
    return replace(
        program, id=uuid.uuid4().hex, image=image, command=(), environment={"PORT": "8088", "COLOUR": "blue"}
    )


async def test_an_image_runs_as_it_declares_and_stays_pinned(open_backend, program, push):
    await prepare(open_backend(), program := from_image(program, push(b"first")))
    push(b"second")
    session = await Session.start(open_backend(), program)
    async with session.sandbox.http.get("/readiness") as answer:
        assert await answer.read() == b"first"
    assert await read(session.volume.home, "seen") == b"one hi blue /site\n"


async def test_an_image_that_cannot_run_says_why(backend, program, push):
    with pytest.raises(SandboxError, match="no ENTRYPOINT"):
        await prepare(backend, from_image(program, push(b"", Entrypoint=[], Cmd=[])))
    with pytest.raises(SandboxError, match="manifest unknown"):
        await prepare(backend, from_image(program, "localhost:5000/missing:1"))
