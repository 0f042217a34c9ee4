"""What a private session costs, with an Agent Framework agent in hosted mode, beside the same agent as a plain process.

A session is timed to its first answer, through TLS, storage and one call to a model that answers at once. The plain
process is timed only until it is ready, which is the least that any container platform pays.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median

import psutil

from benchmarks.harness import Row, Server, mib, ms, plain_process, seconds, serving
from innkeep.testing.model import ScriptedModel

AGENT = Path(__file__).parents[1] / "tests" / "sample_agents" / "framework"
ROUNDS = 7
# Its start calls nothing, so nothing needs to listen.
HOSTED = {
    "FOUNDRY_HOSTING_ENVIRONMENT": "benchmark",
    "FOUNDRY_PROJECT_ENDPOINT": "https://localhost:1/api/projects/default",
    "IDENTITY_ENDPOINT": "http://127.0.0.1:1/token",
    "IDENTITY_HEADER": "unused",
    "AZURE_TOKEN_CREDENTIALS": "ManagedIdentityCredential",
}
# Users do not arrive back to back here: the server has this long to make its next blank sandbox.
PAUSE_SECONDS = 0.5


def _until_ready() -> float:
    began = time.perf_counter()
    with plain_process(AGENT, HOSTED):
        return time.perf_counter() - began


def _first_answers(server: Server, agent: str) -> tuple[float, float]:
    """Of a new session, and of the same session after its sandbox has stopped."""
    user, answers = server.chat(agent, "ana"), []
    new = seconds(lambda: answers.append(user.respond({"input": "Hello"})))
    session = answers[0]["agent_session_id"]
    stop = partial(server.caller(None).send, "POST", f"/agents/{agent}/endpoint/sessions/{session}:stop")
    stop()
    time.sleep(PAUSE_SECONDS)
    again = {"input": "Again", "agent_session_id": session, "previous_response_id": answers[0]["id"]}
    resumed = seconds(lambda: user.respond(again))
    stop()
    return new, resumed


def _further_session_bytes(
    server: Server, agent: str, sessions: int, counts: Callable[[psutil.Process], bool]
) -> float:
    """How the sandboxes' total PSS grows with each session after the first, all having taken a turn."""

    def total_after(new_sessions: int) -> int:
        for _ in range(new_sessions):
            server.chat(agent, "ben").respond({"input": "Hello"})
        time.sleep(PAUSE_SECONDS * 2)
        processes = filter(counts, psutil.Process(server.pid).children(recursive=True))
        return sum(process.memory_full_info().pss for process in processes)

    first = total_after(1)
    return (total_after(sessions) - first) / sessions


def measure() -> Iterator[Row]:
    with ScriptedModel(lambda _: "Hello.") as model:
        with serving(f"--model-url={model.url}") as server:
            agent = server.deploy(AGENT)
            _, *rounds = [(_until_ready(), *_first_answers(server, agent)) for _ in range(1 + ROUNDS)]
            plain, new, resumed = map(median, zip(*rounds, strict=True))
            for name, ours in (("new", new), ("resumed", resumed)):
                beside = f"{ms(plain)} until a plain process is ready"
                yield Row(f"First answer of a {name} session", ms(ours), beside, f"{plain / ours:.1f}x sooner", "10x")
            forked = _further_session_bytes(server, agent, 20, lambda _: True)
        # A hosted agent takes no turn without a platform, so here the plain process is that of a cold sandbox.
        with serving(f"--model-url={model.url}", "--session-start=cold") as server:
            whole = _further_session_bytes(server, server.deploy(AGENT), 3, lambda it: "main.py" in it.cmdline())
    beside = f"{mib(whole)} for a plain process"
    yield Row("Memory for each further session", mib(forked), beside, f"{whole / forked:.1f}x less", "3.5x")
