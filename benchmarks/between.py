"""A call from one warm agent to another, beside a client's own warm turn of the callee; and racing accepts."""

import json
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from statistics import median

from benchmarks.harness import AGENTS, Row, Server, ms, seconds, serving

ROUNDS, AT_A_TIME = 40, 10
ACCEPTS, WRITERS = 1000, 4


def measure() -> Iterator[Row]:
    with serving() as server:
        yield _calls(server)
        yield _accepts(server)


def _calls(server: Server) -> Row:
    direct, caller = (server.chat(server.deploy(AGENTS / name), "ana") for name in ("echo", "caller"))
    turn = {"input": "Again", "agent_session_id": "warm"}
    own: list[float] = []
    called: list[float] = []
    for _ in range(ROUNDS + 2):
        own += [seconds(lambda: direct.respond(turn)) for _ in range(AT_A_TIME)]
        called += json.loads(caller.respond(turn | {"input": str(AT_A_TIME)})["output"][0]["content"][0]["text"])
    ours, beside = (median(times[2 * AT_A_TIME :]) for times in (called, own))
    name = "Call from one warm agent to another"
    return Row(name, ms(ours), f"{ms(beside)}, a client's own turn", f"{ours / beside:.2f}x", "at most 1.2x")


def _accepts(server: Server) -> Row:
    """Each writer reads a counter, proposes one more and accepts that, starting over whenever it has lost."""
    new = {"values": {"count": {"schema": {"type": "integer"}, "writer": "@owner"}}}
    with closing(server.caller("ana")) as owner:
        path = f"/workflows/{json.loads(owner.send('POST', '/workflows', new))['id']}/values/count"

    def write(_: int) -> int:
        won = lost = 0
        with closing(server.caller("ana", path)) as writer:
            while won < ACCEPTS // WRITERS:
                seen = json.loads(writer.send("GET", ""))
                count = seen["accepted"]["value"] if seen["accepted"] else 0
                proposal = json.loads(writer.send("POST", ":propose", {"value": count + 1}))
                try:
                    writer.send("POST", ":accept", {"proposal_id": proposal["id"], "if_version": seen["version"]})
                    won += 1
                except RuntimeError as refusal:
                    if "stale_version" not in str(refusal):
                        raise
                    lost += 1
        return lost

    began = time.perf_counter()
    with ThreadPoolExecutor(WRITERS) as threads:
        retries = sum(threads.map(write, range(WRITERS)))
    took = time.perf_counter() - began
    with closing(server.caller("ana", path)) as owner:
        count = json.loads(owner.send("GET", ""))["accepted"]["value"]
    ours = f"counted to {count:,} in {took:.0f} s, with {retries:,} retries"
    return Row(f"{ACCEPTS:,} racing accepts by {WRITERS} writers", ours, "", f"{ACCEPTS - count} lost", "none lost")
