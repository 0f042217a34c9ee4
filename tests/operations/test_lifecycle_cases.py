"""Faults that people have reported in similar products."""

import json
import time

from tests.operations import processes
from tests.operations.turns import post, statuses
from tests.support import SAMPLE_AGENTS


def test_a_paused_workflow_resumes_at_its_approval_after_a_stop_and_a_restart(start_inn):
    inn = start_inn()
    agent, ana = inn.deploy(SAMPLE_AGENTS / "refunds"), inn.user("ana")
    conversation = ana.openai(agent).conversations.create().id
    paused = ana.say(agent, "order 17", conversation=conversation)
    [question] = [item for item in paused.output if item.type == "function_call"]

    inn.make_idle(agent, paused.agent_session_id)
    inn.restart()
    approval = [{"type": "function_call_output", "call_id": question.call_id, "output": "approved"}]
    assert ana.say(agent, approval, conversation=conversation).output_text == "refunded order 17"
    assert ana.say(agent, approval, conversation=conversation).status == "failed"

    ledger = ana.project.agents.download_session_file(agent, paused.agent_session_id, path="ledger")
    assert b"".join(ledger) == b"checked order 17\nrefunded order 17\n"


def test_a_burst_is_served_or_told_when_to_retry_and_no_sandbox_changes_hands(start_inn, threads):
    inn = start_inn("--max-sandboxes=10", "--sandbox-wait=2")
    inn.deploy(SAMPLE_AGENTS / "probe")
    users = [inn.user(f"user-{number}") for number in range(50)]
    look_for_traces = """
import builtins
result = [*os.listdir(home), *map(str, Path("/tmp").glob("mark")), *getattr(builtins, "mark", [])]
(home / "mark").touch(); Path("/tmp/mark").touch(); builtins.mark = ["memory"]
"""

    def visit(user):
        for _ in range(100):
            if (answer := post(user, look_for_traces)).status_code != 429:
                break
            assert (answer.json()["error"]["code"], answer.headers["x-should-retry"]) == (
                "session_quota_exceeded",
                "true",
            )
            assert statuses(user) == {}
            time.sleep(int(answer.headers["retry-after"]))
        assert answer.status_code == 200, answer.text
        return json.loads(answer.json()["output"][0]["content"][0]["text"])

    visits, most_at_once = [threads.submit(visit, user) for user in users], 0
    while not all(visit.done() for visit in visits):
        most_at_once = max(most_at_once, processes.count_sandboxes(inn))
        time.sleep(0.2)
    replies = [visit.result() for visit in visits]
    assert [reply["result"] for reply in replies] == [[]] * 50
    assert len({reply["session"] for reply in replies}) == len(statuses(inn.admin)) == 50
    assert 1 < most_at_once <= 10
