"""Users work without pause while the server, its agents and its template are killed at seeded moments.

The long run: FAULTS=200 FAULT_SEED=2 pytest -s --timeout=0 tests/operations/test_fault_run.py
"""

import base64
import json
import os
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, count, islice

import httpx
import psutil
from sqlalchemy import select

from innkeep.client import ClientError
from innkeep.conversations import responses
from innkeep.db.tables.sessions import sessions
from tests.between.support import program
from tests.memory.support import OWN, new_store
from tests.operations import processes
from tests.support import SAMPLE_AGENTS, until

FAULTS = int(os.environ.get("FAULTS", 5))
SEED = int(os.environ.get("FAULT_SEED", 1))
MOST_ACTIONS = 100 * FAULTS + 1000
OPENAI = "/agents/probe/endpoint/protocols/openai"
SESSIONS = "/agents/probe/endpoint/sessions"
TERMINAL = ("response.completed", "response.failed")
STATE = "/storage/state_stores"
STATE_ITEMS = f"{STATE}/{base64.b64encode(b'marks-of-run').decode()}/items"
MEMORIES = "/memory_stores/facts/items"
VALUES = {"mark": {"schema": {"type": "string"}, "writer": "@owner"}}


class Refused(Exception):
    pass


class Worker:
    """One user, who notes all that the server acknowledges."""

    def __init__(self, inn, name):
        self.http, self.name, self.random = inn.user(name).http, name, random.Random(f"{SEED} {name}")
        self.call("POST", SESSIONS, json={"agent_session_id": name})
        self.answers, self.accepted, self.files, self.deleted, self.in_conversation = {}, [], {}, [], []
        self.state_keys, self.values, self.memories, self.calls = [], {}, {}, {}
        assert self.run(f"result = (await platform('POST', '{STATE}', dict(name='marks-of-run')))[0]") == 200
        self.done = Counter()

    def call(self, method, path, **options):
        return checked(self.http.request(method, path, **options))

    @property
    def actions(self):
        turns = [self.turn, self.converse, self.stream, self.hang_up, self.background, self.visit, self.delegate]
        return [*turns, self.upload, self.keep_state, self.accept_value, self.remember]

    def work(self, over):
        actions = self.actions
        # In rounds, so that even a short run has every kind.
        for action in islice(
            chain.from_iterable(self.random.sample(actions, len(actions)) for _ in count()), MOST_ACTIONS
        ):
            while not over.is_set():
                try:
                    action(f"{self.random.getrandbits(64):x}")
                    self.done[action.__name__] += 1
                    break
                except (httpx.TransportError, Refused):
                    time.sleep(0.1)

    def body(self, mark, **options):
        source = f"await asyncio.sleep({self.random.random() / 5}); result = '{mark}'"
        return {"input": source, "agent_session_id": self.name, **options}

    def note(self, response, mark):
        if response["status"] != "completed":
            raise Refused
        self.answers[response["id"]] = mark
        return response

    def turn(self, mark, **options):
        return self.note(self.call("POST", f"{OPENAI}/responses", json=self.body(mark, **options)).json(), mark)

    def converse(self, mark):
        """The probe repeats its whole history, which doubles it, so a conversation gets only two turns."""
        conversation = self.call("POST", f"{OPENAI}/conversations", json={}).json()["id"]
        for _ in range(2):
            item = self.turn(mark, conversation=conversation)["output"][0]["id"]
            self.in_conversation.append((conversation, item))

    def stream(self, mark):
        text = self.call("POST", f"{OPENAI}/responses", json=self.body(mark, stream=True)).text
        last = json.loads(text.rpartition("\ndata:")[2])
        assert last["type"] in TERMINAL
        self.note(last["response"], mark)

    def hang_up(self, mark):
        with self.http.stream("POST", f"{OPENAI}/responses", json=self.body(mark, stream=True)) as answer:
            next(checked(answer).iter_bytes())

    def background(self, mark):
        self.accepted.append(
            self.call("POST", f"{OPENAI}/responses", json=self.body(mark, background=True)).json()["id"]
        )

    def upload(self, mark):
        content = mark.encode() * self.random.randrange(1, 5000)
        self.call("PUT", f"{SESSIONS}/{self.name}/files/content", params={"path": mark}, content=content)
        self.files[mark] = content

    def visit(self, mark):
        session = self.turn(mark, agent_session_id=None)["agent_session_id"]
        self.call("DELETE", f"{SESSIONS}/{session}")
        self.deleted.append(session)

    def run(self, source):
        response = self.call(
            "POST", f"{OPENAI}/responses", json={"input": source, "agent_session_id": self.name}
        ).json()
        if response["status"] != "completed":
            raise Refused
        return json.loads(response["output"][0]["content"][0]["text"])["result"]

    def keep_state(self, mark):
        """The agent hears of each write before its turn ends, so it notes them in a file that outlasts a kill."""
        source = f"""
for number in range(10):
    key = f'{mark}-{{number}}'
    status, _ = await platform('POST', '{STATE_ITEMS}', dict(key=key, value=dict(key=key)))
    assert status == 200
    with open(home / 'acknowledged', 'a') as file:
        print(key, file=file)
    await asyncio.sleep(0.01)
result = key
"""
        if not (key := self.run(source)).startswith(mark):
            raise Refused
        self.state_keys.append(key)

    def accept_value(self, mark):
        value = f"/workflows/{self.call('POST', '/workflows', json={'values': VALUES}).json()['id']}/values/mark"
        proposal = self.call("POST", f"{value}:propose", json={"value": mark}).json()["id"]
        self.call("POST", f"{value}:accept", json={"proposal_id": proposal, "if_version": 0})
        self.values[value] = mark

    def remember(self, mark):
        memory = {"scope": OWN, "kind": "user_profile", "content": f"Has the locker {mark[:8]}."}
        self.memories[self.call("POST", MEMORIES, json=memory).json()["memory_id"]] = memory["content"]

    def delegate(self, mark):
        reply = self.run(program(f"result = await call('aide', {self.body(mark)['input']!r})"))
        if not isinstance(reply, dict) or "id" not in reply:
            raise Refused
        self.calls[reply["id"]] = mark

    def call_records(self, **page):
        listed = self.call("GET", "/calls", params={"limit": 100, **page}).json()
        return listed["data"] + (self.call_records(after=listed["last_id"]) if listed["has_more"] else [])

    def verify(self):
        self.verify_history_and_files()
        self.verify_state()
        for value, mark in self.values.items():
            assert self.call("GET", value).json()["accepted"]["value"] == mark
        for memory_id, content in self.memories.items():
            assert self.call("GET", f"{MEMORIES}/{memory_id}").json()["content"] == content
        until(lambda: all(record["ended_at"] for record in self.call_records()))
        assert self.calls.keys() <= {record["callee_turn_id"] for record in self.call_records()}

    def verify_state(self):
        source = f"""
import base64
result = {{}}
for key in (home / 'acknowledged').read_text().split():
    result[key] = (await platform('GET', '{STATE_ITEMS}/' + base64.urlsafe_b64encode(key.encode()).decode()))[1]
"""
        items = self.run(source)
        assert items.keys() >= set(self.state_keys)
        assert [item.get("value") for item in items.values()] == [{"key": key} for key in items]

    def verify_history_and_files(self):
        for response_id, mark in (self.answers | self.calls).items():
            stored = self.call("GET", f"/openai/v1/responses/{response_id}").json()
            assert stored["status"] == "completed"
            assert json.loads(stored["output"][0]["content"][0]["text"])["result"] == mark
        for response_id in self.accepted:
            assert self.call("GET", f"{OPENAI}/responses/{response_id}").json()["status"] in ("completed", "failed")
        for conversation, item_id in self.in_conversation:
            self.call("GET", f"{OPENAI}/conversations/{conversation}/items/{item_id}")
        for path, content in self.files.items():
            assert self.call("GET", f"{SESSIONS}/{self.name}/files/content", params={"path": path}).content == content
        for session in self.deleted:
            assert self.http.get(f"{SESSIONS}/{session}").status_code == 404


def checked(answer):
    # An agent whose storage goes away under it answers 500 itself; the server never may, which its log shows.
    if answer.status_code in (424, 500, 502, 503):
        raise Refused
    assert answer.is_success, answer.read()
    return answer


def end_server(inn, end, before=None):
    before = processes.descendants(inn) if before is None else before
    end()
    until(lambda: not processes.alive(before) and not processes.mounting(inn.data))
    inn.start()


def kill_server(inn, chance):
    end_server(inn, inn.server.kill)


def kill_server_twice(inn, chance):
    """The second time, it is still clearing up after the first."""
    inn.server.kill()
    (inn.data / "ca-only.pem").unlink()  # it writes this again just before it starts to recover
    with ThreadPoolExecutor() as thread:
        starting = thread.submit(inn.start)
        until((inn.data / "ca-only.pem").exists)
        server = psutil.Process(inn.server.pid)
        time.sleep(chance.random() / 3)
        server.kill()
        assert isinstance(starting.exception(), ClientError | None)
    end_server(inn, inn.stop, before=[])


def stop_server(inn, chance):
    end_server(inn, inn.stop)


def kill_agent(inn, chance):
    processes.kill([chance.choice(until(lambda: processes.of_sessions(inn)))])


def kill_template(inn, chance):
    processes.kill([chance.choice(until(lambda: processes.of_templates(inn)))])


def test_nothing_acknowledged_is_lost_and_nothing_is_left_running(start_inn):
    inn = start_inn("--sweep-interval=1", "--drain-timeout=1")
    inn.deploy(SAMPLE_AGENTS / "probe", metadata={"calls": "aide"})
    inn.deploy(SAMPLE_AGENTS / "probe", "aide")
    new_store(inn, "facts")
    workers, over, chance = [Worker(inn, name) for name in ("ana", "bo", "cy")], threading.Event(), random.Random(SEED)
    faults = ([kill_server, kill_agent, kill_server_twice, kill_template, stop_server] + [kill_server] * 5) * FAULTS
    faults = chance.sample(faults[:FAULTS], FAULTS)

    def total():
        return sum(worker.done.total() for worker in workers)

    def wait_for(actions):
        goal = total() + actions
        until(lambda: total() >= goal or any(job.done() for job in jobs))

    with ThreadPoolExecutor() as threads:
        jobs = [threads.submit(worker.work, over) for worker in workers]
        try:
            for number, fault in enumerate(faults, 1):
                wait_for(chance.choice([0, 3, 6, 12]))
                time.sleep(chance.random() / 3)
                fault(inn, chance)
                print(number, fault.__name__, total(), flush=True)
            wait_for(10)
            until(
                lambda: (
                    all(len(worker.done) == len(worker.actions) for worker in workers)
                    or any(job.done() for job in jobs)
                )
            )
        finally:
            over.set()
    for job in jobs:
        job.result()

    with inn.database() as database:
        until(lambda: not database.read_now(responses.unfinished))
        keys = set(database.read_now(lambda db: db.scalars(select(sessions.c.key)).all()))
    until(lambda: {volume.name for volume in inn.data.glob("volumes/*")} <= keys)
    for worker in workers:
        worker.verify()
    assert [line for line in inn.log.read_text().splitlines() if '"level":"error"' in line] == []
    print(Counter(fault.__name__ for fault in faults), sum((worker.done for worker in workers), Counter()))
    before = processes.descendants(inn)
    inn.stop()
    assert not processes.alive(before)
