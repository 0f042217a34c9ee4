"""How the server's costs grow with the length of a history and with the size of an upload."""

from collections.abc import Iterator
from itertools import repeat
from pathlib import Path
from statistics import median

from benchmarks.harness import AGENTS, Row, Server, mib, ms, serving
from innkeep.settings import MEBIBYTE

TURNS, WINDOW = 1000, 40
UPLOAD_MEBIBYTES = 50


def _turns(server: Server, kind: str, length: int) -> Iterator[float]:
    """The server's CPU time for each of the last turns of one history."""
    chat = server.chat("echo", "ana")
    link = {"conversation": chat.call("POST", "/conversations", {})["id"]} if kind == "conversation" else {}
    for number in range(length):
        before = server.cpu_seconds()
        response = chat.respond({"input": "Again", **link})
        cost = server.cpu_seconds() - before
        if not response["output"][0]["content"][0]["text"].startswith(f"{2 * number}:"):
            raise RuntimeError("The agent did not get its whole history.")
        if kind == "chain":
            link = {"previous_response_id": response["id"], "agent_session_id": response["agent_session_id"]}
        if number >= length - WINDOW:
            yield cost


def _long_history(server: Server, kind: str) -> Row:
    """The agent reads all of its history on every turn, so linear is the best that can be done."""
    in_turns = zip(_turns(server, kind, TURNS), _turns(server, kind, TURNS // 4), strict=True)
    late, early = map(median, zip(*in_turns, strict=True))
    name = f"Server CPU for turn {TURNS:,} of a {kind}"
    return Row(name, ms(late), f"{ms(early)}, turn {TURNS // 4}", f"{late / early:.1f}x", "at most 4x, which is linear")


def _peak_growth(server: Server, path: str, mebibytes: int) -> int:
    process, before = Path(f"/proc/{server.pid}"), server.resident_bytes()
    (process / "clear_refs").write_text("5")  # starts the peak afresh
    size = {"content-length": str(mebibytes * MEBIBYTE)}
    server.caller("ana").send("PUT", path, repeat(bytes(MEBIBYTE), mebibytes), size)
    return max(int((process / "status").read_text().split("VmHWM:")[1].split()[0]) * 1024 - before, 0)


def _upload(server: Server) -> Row:
    sessions = "/agents/echo/endpoint/sessions"
    path = f"{sessions}/{server.caller('ana').call('POST', sessions, {})['agent_session_id']}/files/content?path=big"
    small, large = (_peak_growth(server, path, size) for size in (UPLOAD_MEBIBYTES // 10, UPLOAD_MEBIBYTES))
    name, share = f"Server memory added by a {UPLOAD_MEBIBYTES} MiB upload", large / MEBIBYTE / UPLOAD_MEBIBYTES
    return Row(name, mib(large), f"{mib(small)}, a tenth of the size", f"{share:.0%} of the file", "flat")


def measure() -> Iterator[Row]:
    with serving() as server:
        server.deploy(AGENTS / "echo")
        yield _upload(server)
        yield _long_history(server, "conversation")
        yield _long_history(server, "chain")
