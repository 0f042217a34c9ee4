"""A new session in a virtual machine, beside the same agent as a plain process."""

import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.harness import Row, ms, plain_process, seconds, serving

AGENT = Path(__file__).parent / "agents" / "echo"
ROUNDS = 5


def measure() -> Iterator[Row]:
    with serving("--sandbox=vm") as server:
        prepare = [Path(sys.executable).with_name("innkeep"), "vm", "prepare", "--data", server.data]
        how = "emulated" if b"emulation" in subprocess.check_output(prepare, stderr=subprocess.STDOUT) else "KVM"
        agent = server.deploy(AGENT)

        def plain() -> float:
            began = time.perf_counter()
            with plain_process(AGENT):
                return time.perf_counter() - began

        def first_answer() -> float:
            user, answers = server.chat(agent, "ana"), []
            taken = seconds(lambda: answers.append(user.respond({"input": "Hello"})))
            session = answers[0]["agent_session_id"]
            server.caller(None).send("POST", f"/agents/{agent}/endpoint/sessions/{session}:stop")
            return taken

        theirs, ours = map(median, zip(*[(plain(), first_answer()) for _ in range(ROUNDS)], strict=True))
    beside = f"{ms(theirs)} until a plain process is ready"
    yield Row(f"First answer of a new session in a VM ({how})", ms(ours), beside, f"{ours / theirs:.1f}x later", "10x")
