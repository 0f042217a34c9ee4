"""A warm turn through the server, with TLS and durable history, beside the same agent as a plain process.

The plain process speaks plain HTTP, authenticates nobody, and keeps its history in the SDK's local files. Agent
Framework's file there grows with each turn and slows it, so each sample starts a new process and takes few turns.
"""

from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from typing import Any

from openai import DefaultHttpxClient, OpenAI

from benchmarks.harness import AGENTS, Caller, Row, Server, interleaved, ms, plain_process, serving

SAMPLES, ROUNDS, WARM_UP = 11, 12, 20
TITLES = {"framework": "Agent Framework", "echo": "the AgentServer SDK alone"}
# The turns that came before, and whether it is streamed.
CASES = {
    "no history": (0, False),
    "after one turn": (1, False),
    "after ten turns": (10, False),
    "after one turn, streamed": (1, True),
}


def _follow_up(caller: Caller, history: int, **ids: str) -> dict[str, Any]:
    """What a request says in order to come after so many turns."""
    for _ in range(history):
        answer = caller.respond({"input": "Hello", **ids})
        ids = {"agent_session_id": answer["agent_session_id"], "previous_response_id": answer["id"]}
    return ids


def _turns(caller: Caller, client: OpenAI, history: int, stream: bool, **ids: str) -> list[Callable[[], None]]:
    """The same turn by the lean client and by the stock one."""
    follow_up = _follow_up(caller, history, **ids)

    def check(said: str) -> None:
        if said != f"{2 * history}: Again":
            raise RuntimeError(f"The agent did not get {history} turns of history. It said {said!r}.")

    def lean() -> None:
        check(caller.respond({"input": "Again", "stream": stream, **follow_up})["output"][0]["content"][0]["text"])

    def stock() -> None:
        create = partial(client.responses.create, input="Again", extra_body=follow_up)
        check((list(create(stream=True))[-1].response if stream else create()).output_text)

    return [lean, stock]


def _sample(server: Server, agent: str, session: str, history: int, stream: bool) -> list[float]:
    """Our time and the plain process's, first with the lean client and then with the stock one."""
    hosted, given = server.chat(agent, "ana"), server.connection
    with (
        plain_process(AGENTS / agent) as (bare, _),
        OpenAI(
            base_url=f"{given.endpoint}/agents/{agent}/endpoint/protocols/openai",
            api_key=given.delegate_key,
            default_headers={"x-ms-user-identity": "ana"},
            http_client=DefaultHttpxClient(verify=given.tls(), trust_env=False),
        ) as to_hosted,
        OpenAI(
            base_url=f"http://127.0.0.1:{bare.port}", api_key="none", http_client=DefaultHttpxClient(trust_env=False)
        ) as to_bare,
    ):
        for _ in range(WARM_UP):  # or a new process would be measured against one whose code the interpreter has tuned
            bare.respond({"input": "Hello", "stream": stream, "store": False})
        ours = _turns(hosted, to_hosted, history, stream, agent_session_id=session)
        plain = _turns(bare, to_bare, history, stream)
        return interleaved(ours[0], plain[0], ours[1], plain[1], rounds=ROUNDS, warm_up=2)


def measure() -> Iterator[Row]:
    with serving() as server:
        for agent, title in TITLES.items():
            session = _follow_up(server.chat(server.deploy(AGENTS / agent), "ana"), 30)["agent_session_id"]
            for case, (history, stream) in CASES.items():
                samples = [_sample(server, agent, session, history, stream) for _ in range(SAMPLES)]
                ours, plain, ours_stock, plain_stock = map(median, zip(*samples, strict=True))
                result = f"{ours / plain:.2f}x; {ours_stock / plain_stock:.2f}x with the OpenAI client"
                yield Row(f"Warm turn, {title}, {case}", ms(ours), f"{ms(plain)}, the bare agent", result, "at most 2x")
