"""A resilient agent finishes its background turn whatever ends its process. It runs in a shared session, where
only the turn's first call id can say whose the result is."""

import pytest

from tests.support import SAMPLE_AGENTS, status, until


@pytest.fixture(scope="module")
def inn(new_inn):
    with new_inn() as server:
        server.deploy(SAMPLE_AGENTS / "resilient", metadata={"session_sharing": "shared"})
        yield server


def crash_the_agent(inn, session):
    inn.app.project.agents.upload_session_file("resilient", session, b"", path="crash")


def stop_the_session(inn, session):
    inn.make_idle("resilient", session)


def restart_the_server(inn, session):
    inn.restart("--drain-timeout=1")


def kill_the_server(inn, session):
    inn.server.kill()
    inn.start()


@pytest.mark.parametrize("interrupt", [crash_the_agent, stop_the_session, restart_the_server, kill_the_server])
def test_the_turn_is_finished_by_the_next_process(inn, ana, bo, interrupt):
    agents, session = ana.project.agents, interrupt.__name__
    turn = ana.say("resilient", "work", session=session, background=True)

    def has_made(attempt):
        assert ana.openai().responses.retrieve(turn.id).status in ("queued", "in_progress")
        return attempt in [entry.name for entry in agents.list_session_files("resilient", session)]

    until(lambda: has_made("attempt-1"))
    interrupt(inn, session)
    until(lambda: has_made("attempt-2"))
    agents.upload_session_file("resilient", session, b"", path="go")
    until(lambda: ana.openai().responses.retrieve(turn.id).status == "completed")
    assert ana.openai().responses.retrieve(turn.id).output_text == "done, recovered: True"
    assert status(lambda: bo.openai().responses.retrieve(turn.id)) == 404
