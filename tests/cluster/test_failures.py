"""Two servers in one data folder, while one of them, or the database, fails."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from textwrap import indent

import pytest

from tests.between.support import program, records
from tests.cluster.support import (
    ONLY_SANDBOX,
    UNTIL_CANCELLED,
    WHICH_SANDBOX,
    Link,
    eventually,
    has_file,
    kill_under_load,
    run,
    taken_over,
)
from tests.postgres import fresh_database
from tests.support import SAMPLE_AGENTS, refusal, said, until


@pytest.fixture(scope="module")
def link(postgres):
    link = Link(postgres.port)
    yield link
    link.close()


@pytest.fixture(scope="module")
def pair(postgres, link, start_server):
    url = fresh_database(postgres.url)
    a = start_server(url.replace(f":{postgres.port}/", f":{link.port}/"), "--drain-timeout=60")
    b = start_server(url, beside=a)
    b.deploy(SAMPLE_AGENTS / "probe")
    return a, b


def wait_for_file(name):
    return f"(home / 'began').touch()\nwhile not (home / '{name}').exists(): await asyncio.sleep(0.02)\nresult = 1"


@pytest.mark.parametrize("victim", [0, 1])
def test_killing_either_server_under_load_loses_nothing_that_was_acknowledged(pair, name, victim):
    kill_under_load(pair, victim, name)


def test_a_dead_servers_background_turns_are_resumed_or_failed_with_no_request(pair, name):
    a, b = pair
    a.deploy(SAMPLE_AGENTS / "resilient")
    resilient = a.user(name).say("resilient", "work", session=name, background=True)
    fragile = a.user(name).say("probe", UNTIL_CANCELLED, background=True)
    guest = b.user(name)
    until(lambda: has_file(guest, "resilient", name, "attempt-1"))
    a.server.kill()
    until(lambda: has_file(guest, "resilient", name, "attempt-2"))
    guest.project.agents.upload_session_file("resilient", name, b"", path="go")
    until(lambda: guest.openai().responses.retrieve(resilient.id).output_text == "done, recovered: True")
    until(lambda: guest.project.agents.get_session("probe", fragile.agent_session_id).status == "idle")
    assert guest.openai().responses.retrieve(fragile.id).status == "failed"
    a.start()


def test_a_dead_servers_calls_are_recorded_as_interrupted_and_the_others_go_on(pair, name):
    a, b = pair
    a.deploy(SAMPLE_AGENTS / "probe", "caller", metadata={"calls": "probe"})
    guest, code = b.user(name), program(f"await call('probe', {wait_for_file('go')!r})")

    def statuses():
        return {record["caller_session_id"]: record["status"] for record in records(guest)}

    with ThreadPoolExecutor(2) as threads:
        for server, session in ((a, "dies"), (b, "lives")):
            threads.submit(server.user(name).say, "caller", code, session=f"{name}-{session}")
        until(lambda: len(statuses()) == 2)
        a.server.kill()
        try:
            until(lambda: statuses()[f"{name}-dies"] == "interrupted", 60)
        finally:
            a.start()
            after_its_return = statuses()
            for record in records(guest):
                guest.project.agents.upload_session_file("probe", record["callee_session_id"], b"", path="go")
    assert after_its_return == {f"{name}-dies": "interrupted", f"{name}-lives": "in_progress"}
    until(lambda: statuses()[f"{name}-lives"] == "completed")


def test_a_log_in_a_shared_folder_is_read_while_its_dead_holder_still_has_the_session(pair, name):
    a, b = pair
    run(a.user(name), name, f"print('said by {name}')")
    until(lambda: f"said by {name}" in b.session_log("probe", name))
    a.server.kill()
    try:
        assert f"said by {name}" in b.session_log("probe", name)
    finally:
        a.start()


def test_a_server_that_starts_leaves_the_others_turns_alone(pair, name):
    a, b = pair
    turn = b.user(name).say("probe", UNTIL_CANCELLED, background=True)
    a.restart()
    assert a.user(name).openai().responses.cancel(turn.id).status == "cancelled"


def test_a_server_that_is_told_to_stop_finishes_the_turns_that_came_through_the_other(pair, name):
    a, b = pair
    run(a.user(name), name, "")
    run(a.user(name), f"{name}-idle", "")
    guest = b.user(name)
    with ThreadPoolExecutor(2) as threads:
        turn = threads.submit(run, guest, name, wait_for_file("go"))
        until(lambda: has_file(guest, "probe", name, "began"))
        stopping = threads.submit(a.stop)
        until(lambda: guest.project.agents.get_session("probe", f"{name}-idle").status == "idle")
        assert run(guest, f"{name}-idle", "result = 2") == 2
        guest.project.agents.upload_session_file("probe", name, b"", path="go")
        assert turn.result() == 1
        stopping.result()
    a.start()


@pytest.mark.parametrize("trouble", ["paused", "cut off"])
def test_a_silent_servers_sandbox_is_gone_before_the_next_one_starts(pair, link, name, trouble):
    a, b = pair
    here, there, code = a.user(name), b.user(name), ONLY_SANDBOX + WHICH_SANDBOX
    old = run(here, name, code)
    os.kill(a.server.pid, signal.SIGSTOP) if trouble == "paused" else link.cut()
    try:
        new = until(lambda: taken_over(there, name, code, old))
    finally:
        os.kill(a.server.pid, signal.SIGCONT)
        link.is_cut = False
    assert not new.startswith("raised")
    assert eventually(lambda: run(here, name, code)) == new
    assert here.project.agents.get_session("probe", name).status == "active"


@pytest.mark.parametrize("how", ["fast", "immediate"])
def test_a_database_restart_costs_clear_503s_and_nothing_else(pair, postgres, name, how):
    guests = [server.user(name) for server in pair]
    marks = [run(guest, f"{name}-{number}", WHICH_SANDBOX) for number, guest in enumerate(guests)]
    with ThreadPoolExecutor(1) as threads:
        under_way = threads.submit(guests[0].say, "probe", wait_for_file("go"), session=f"{name}-0")
        until(lambda: has_file(guests[0], "probe", f"{name}-0", "began"))
        home = _waiting_home(pair[0])
        postgres.stop(how)
        try:
            (home / "go").touch()
            for guest in guests:
                code, error = refusal(lambda guest=guest: run(guest, name, ""))
                assert (code, error["code"]) == (503, "database_unavailable")
            threading.Event().wait(7 if how == "fast" else 0)  # longer than a server may stay silent
        finally:
            postgres.start()
        response = under_way.result()
    assert said(eventually(lambda: guests[1].openai().responses.retrieve(response.id)))["result"] == 1
    assert [eventually(lambda n=n: run(guests[1 - n], f"{name}-{n}", WHICH_SANDBOX)) for n in (0, 1)] == marks


@pytest.mark.parametrize("then", ["pass", "yield str((await call('probe', 'result = 1')).get('result'))"])
def test_a_stream_and_its_agents_calls_outlast_a_database_restart(pair, postgres, name, then):
    pair[0].deploy(SAMPLE_AGENTS / "probe", "caller", metadata={"calls": "probe"})
    talk = f"async def talk():\n    yield 'a'\n{indent(wait_for_file('go'), '    ')}\n    {then}\npieces = talk()"
    guest = pair[0].user(name)
    with ThreadPoolExecutor(1) as threads:
        events = threads.submit(list, guest.say("caller", program(talk), session=name, stream=True))
        until(lambda: has_file(guest, "caller", name, "began"))
        home = _waiting_home(pair[0])
        postgres.stop()
        try:
            (home / "go").touch()
            threading.Event().wait(1)
        finally:
            postgres.start()
        response = events.result()[-1].response
    assert (response.status, response.output_text) == ("completed", "a" if then == "pass" else "a1")


def _waiting_home(server):
    homes = (began.parent for began in (server.data / "volumes").glob("*/home/began"))
    [home] = [home for home in homes if not (home / "go").exists()]
    return home
