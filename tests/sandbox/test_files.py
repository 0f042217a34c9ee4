import asyncio
import os
import resource
import signal
import threading
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from innkeep.errors import Conflict, Invalid, NotFound, OutOfSpace, Refusal
from innkeep.sandbox.folder import LocalVolume
from tests.sandbox.harness import chunks, read


@pytest.fixture
def volume(tmp_path):
    return LocalVolume(tmp_path / "volume")


@pytest.fixture
def home(volume):
    volume.create()
    return volume.home


@pytest.fixture
def outside(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/secret").write_text("secret")
    yield tmp_path / "outside"
    assert [(path.name, path.read_text()) for path in (tmp_path / "outside").iterdir()] == [("secret", "secret")]


async def names(files, path=""):
    return [entry.name for entry in await files.list(path)]


async def test_an_unused_volume_is_empty_and_looking_does_not_make_it(volume):
    assert (await volume.home.list(""), await volume.used_bytes()) == ([], 0)
    with pytest.raises(NotFound):
        await read(volume.home, "file")
    await volume.destroy()
    assert not volume.folder.exists()


async def test_write_list_read_delete(home):
    assert await home.write("/b/é.txt", chunks(b"one ", b"two")) == 7
    await home.write("a", chunks())
    assert [(e.name, e.size, e.is_directory) for e in await home.list("")] == [("a", 0, False), ("b", 0, True)]
    assert await read(home, "./b//é.txt") == b"one two"
    with pytest.raises(Conflict, match="recursive"):
        await home.delete("b", recursive=False)
    await home.delete("b", recursive=True)
    with pytest.raises(NotFound):
        await home.delete("b", recursive=True)
    assert await names(home) == ["a"]


async def test_a_write_is_invisible_until_it_ends_and_leaves_nothing_if_it_fails(volume, home):
    await home.write("file", chunks(b"old"))
    before = set(volume.folder.rglob("*"))

    async def breaking():
        yield b"new" * 100_000
        assert set(volume.folder.rglob("*")) == before
        raise ConnectionResetError

    for path in ("file", "folder/file"):
        with pytest.raises(ConnectionResetError):
            await home.write(path, breaking())
    assert (await read(home, "file"), set(volume.folder.rglob("*"))) == (b"old", before)


async def test_no_room_is_507(home):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN

    async def shrinking():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
        yield bytes(100_000)

    try:
        with pytest.raises(OutOfSpace):
            await home.write("big", shrinking())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert await names(home) == []


@pytest.mark.parametrize("path", ["", "/", "..", "a/../../b", "a\0", "\udc80", "n" * 256, "a/" * 3000, "dir", "file/x"])
async def test_bad_paths(volume, home, path):
    (home.root / "dir").mkdir()
    (home.root / "file").touch()
    for attempt in (lambda: home.write(path, chunks(b"x")), lambda: read(home, path)):
        with pytest.raises(Invalid):
            await attempt()
    assert {path.name for path in volume.folder.rglob("*")} == {"home", "state", "dir", "file"}


async def test_links_and_pipes_lead_nowhere(volume, home, outside):
    (home.root / "folder").symlink_to(outside)
    (home.root / "file").symlink_to(outside / "secret")
    os.mkfifo(home.root / "pipe")
    attempts = [read(home, "file"), read(home, "pipe"), read(home, "folder/secret"), home.list("folder")]
    attempts += [home.write("folder/new", chunks(b"x")), home.delete("folder/secret", recursive=False)]
    assert {type(outcome) for outcome in await asyncio.gather(*attempts, return_exceptions=True)} == {Invalid}
    for name in ("file", "pipe"):
        await home.write(name, chunks(b"replaced"))
        assert await read(home, name) == b"replaced"
    await home.delete("folder", recursive=True)


async def test_a_folder_that_keeps_turning_into_a_link_leads_nowhere(home, outside):
    done = threading.Event()

    def swap():
        while not done.is_set():
            for step in (lambda: place.symlink_to(outside), place.unlink, place.mkdir, place.rmdir):
                with suppress(OSError):
                    step()

    place = home.root / "place"
    (swapper := threading.Thread(target=swap)).start()
    try:
        for _ in range(100):
            with suppress(Refusal):
                assert await read(home, "place/secret") != b"secret"
            with suppress(Refusal):
                await home.write("place/secret", chunks(b"mine"))
            with suppress(Refusal):
                await home.delete("place", recursive=True)
    finally:
        done.set()
        swapper.join()


async def test_locked_deep_and_oddly_named_trees_can_be_listed_counted_and_destroyed(volume, home):
    await home.write("locked/file", chunks(b"content"))
    (home.root / os.fsdecode(b"\xff")).touch()
    folder = os.open(home.root, os.O_RDONLY)
    for _ in range(3000):
        os.mkdir("d", dir_fd=folder)
        above, folder = folder, os.open("d", os.O_RDONLY, dir_fd=folder)
        os.fchmod(above, 0)
        os.close(above)
    os.close(folder)
    assert await names(home) == ["d", "locked", "\ufffd"]
    for path in ("locked/file", "locked"):
        (home.root / path).chmod(0)
    assert await read(home, "locked/file") == b"content"
    assert await volume.used_bytes() > 3000 * 1024
    await volume.destroy()
    assert not volume.folder.exists()


async def test_a_download_never_exceeds_its_announced_size(home):
    await home.write("log", chunks(b"12345"))
    async with home.read("log") as download:
        (home.root / "log").write_bytes(b"1234567890")
        assert (download.size, [chunk async for chunk in download.chunks]) == (5, [b"12345"])


@settings(derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(["..", ".", "", "link", "outside", "a"]) | st.text(max_size=4), max_size=5))
def test_any_path_round_trips_or_is_refused(home, outside, steps):
    async def attempt(path):
        with suppress(Invalid):
            await home.write(path, chunks(b"content"))
            assert await read(home, path) == b"content"
            await home.delete(path, recursive=False)

    with suppress(FileExistsError):
        (home.root / "link").symlink_to(outside)
    asyncio.run(attempt("/".join(steps)))
    assert {path.name for path in home.root.parent.iterdir()} == {"home", "state"}


def test_an_agent_cannot_lock_its_next_sandbox_out_of_its_home(volume, home):
    home.root.chmod(0)
    volume.create()
    assert home.root.stat().st_mode & 0o700 == 0o700
