"""What the server takes from a pod. These need no cluster."""

import asyncio
import io
import socket
import struct
import tarfile
from contextlib import asynccontextmanager

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from innkeep.sandbox.kubernetes.keeper import parcels
from innkeep.sandbox.kubernetes.keeper.tunnel import CHUNK_BYTES, WINDOW_BYTES, Tunnel


@asynccontextmanager
async def tunnels(serve):
    ends = [await asyncio.open_connection(sock=end) for end in socket.socketpair()]
    near, far = Tunnel(*ends[0], dialled=False), Tunnel(*ends[1], dialled=True)
    far.serve = serve
    yield near, far
    near.close()
    await asyncio.gather(near.ended, far.ended)


async def echo(stream):
    async for chunk in stream.chunks():
        await stream.write(chunk)
    stream.end()


@settings(max_examples=20)
@given(st.lists(st.integers(0, 3 * WINDOW_BYTES), max_size=4))
def test_streams_arrive_whole_and_apart_while_another_is_stuck(sizes):
    async def round_trip(near, content):
        with near.open() as stream:
            (writing := asyncio.create_task(stream.write(content))).add_done_callback(lambda _: stream.end())
            assert b"".join([chunk async for chunk in stream.chunks()]) == content
            await writing

    async def run():
        async with tunnels(echo) as (near, _):
            stuck = asyncio.create_task(near.open().write(bytes(4 * WINDOW_BYTES)))
            await asyncio.gather(*(round_trip(near, bytes([mark]) * size) for mark, size in enumerate(sizes)))
            assert stuck.cancel()

    asyncio.run(run())


async def test_a_stream_that_is_broken_off_does_not_look_ended():
    async with tunnels(lambda stream: stream.write(b"half")) as (near, _):
        stream = near.open()
        assert await stream.read() == b"half"
        with pytest.raises(ConnectionError):
            await stream.read()


async def test_an_end_that_ignores_its_window_is_cut_off():
    async with tunnels(lambda stream: stream.closed.wait()) as (near, far):
        near.open()
        for _ in range(5):
            near.post(1, 1, bytes(CHUNK_BYTES), CHUNK_BYTES)
        await far.ended


async def test_a_huge_message_is_refused_unread():
    async with tunnels(lambda stream: stream.write(struct.pack("!I", 1 << 31))) as (near, _):
        with pytest.raises(ConnectionError, match="too large"):
            await near.open().receive()


@pytest.mark.parametrize("name", ["../escaped", "{outside}/escaped", "link/escaped", "link", "file-link"])
def test_a_parcel_cannot_write_outside_its_folder(tmp_path, name):
    (folder := tmp_path / "folder").mkdir()
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for link, target in {"link": tmp_path, "file-link": tmp_path / "escaped"}.items():
            (member := tarfile.TarInfo(link)).type = tarfile.SYMTYPE
            member.linkname = str(target)
            archive.addfile(member)
        archive.addfile(tarfile.TarInfo(name.format(outside=tmp_path)), io.BytesIO())
    file.seek(0)
    with pytest.raises(OSError):
        parcels.unpack(file, folder)
    assert list(tmp_path.iterdir()) == [folder]
