"""A warm turn through the server, with TLS and durable history, beside the same agent as a plain process.

The plain process speaks plain HTTP, authenticates nobody, and keeps its history in the SDK's local files.
"""

from collections.abc import Iterator
from functools import partial

from openai import DefaultHttpxClient, OpenAI

from benchmarks.harness import AGENTS, Caller, Row, Server, interleaved, ms, plain_process, serving

ROUNDS = 300


def _opening(caller: Caller) -> dict[str, str]:
    """What a follow-up says in order to reach the first turn's session and history."""
    first = caller.respond({"input": "Hello"})
    return {"agent_session_id": first["agent_session_id"], "previous_response_id": first["id"]}


def _stock_client(server: Server, agent: str) -> OpenAI:
    return OpenAI(
        base_url=f"{server.connection.endpoint}/agents/{agent}/endpoint/protocols/openai",
        api_key=server.connection.delegate_key,
        default_headers={"x-ms-user-identity": "ana"},
        http_client=DefaultHttpxClient(verify=server.connection.tls(), trust_env=False),
    )


def _row(name: str, ours: float, plain: float) -> Row:
    return Row(name, ms(ours), f"{ms(plain)}, the bare agent", f"{ours / plain:.2f}x", "at most 2x")


def measure() -> Iterator[Row]:
    with serving() as server, plain_process(AGENTS / "echo") as (bare, _):
        agent = server.deploy(AGENTS / "echo")
        hosted = server.chat(agent, "ana")
        openings = {caller: _opening(caller) for caller in (hosted, bare)}
        for name, options in {
            "Warm turn": {"previous_response_id": None},
            "Warm turn that reads its history": {},
            "The same, streamed": {"stream": True},
        }.items():
            turns = [partial(caller.respond, {"input": "Again", **ids, **options}) for caller, ids in openings.items()]
            yield _row(name, *interleaved(*turns, rounds=ROUNDS))

        clients = {
            hosted: _stock_client(server, agent),
            bare: OpenAI(
                base_url=f"http://127.0.0.1:{bare.port}",
                api_key="none",
                http_client=DefaultHttpxClient(trust_env=False),
            ),
        }
        turns = [
            partial(
                client.responses.create, input="Again", extra_body=openings[caller] | {"previous_response_id": None}
            )
            for caller, client in clients.items()
        ]
        yield _row("Warm turn, with the stock OpenAI client", *interleaved(*turns, rounds=ROUNDS))
