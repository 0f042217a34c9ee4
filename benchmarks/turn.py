"""A warm turn through the server, with TLS and durable history, beside the same agent as a plain process.

The plain process speaks plain HTTP, authenticates nobody, and keeps its history in the SDK's local files.
"""

from collections.abc import Iterator
from functools import partial

from benchmarks.harness import AGENTS, Caller, Row, interleaved, ms, plain_process, serving

ROUNDS = 300


def _opening(caller: Caller) -> dict[str, str]:
    """What a follow-up says in order to reach the first turn's session and history."""
    first = caller.respond({"input": "Hello"})
    return {"agent_session_id": first["agent_session_id"], "previous_response_id": first["id"]}


def measure() -> Iterator[Row]:
    with serving() as server, plain_process(AGENTS / "echo") as (bare, _):
        hosted = server.chat(server.deploy(AGENTS / "echo"), "ana")
        openings = {caller: _opening(caller) for caller in (hosted, bare)}
        for name, options in {
            "Warm turn": {"previous_response_id": None},
            "Warm turn that reads its history": {},
            "The same, streamed": {"stream": True},
        }.items():
            turns = [partial(caller.respond, {"input": "Again", **ids, **options}) for caller, ids in openings.items()]
            ours, plain = interleaved(*turns, rounds=ROUNDS)
            yield Row(name, ms(ours), f"{ms(plain)}, the bare agent", f"{ours / plain:.2f}x", "at most 2x")
