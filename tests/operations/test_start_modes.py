"""A version's `session_start` and the doctor say how sessions start now, not how they did at deployment."""

import pytest

from tests.support import SAMPLE_AGENTS, until

LEAVE_A_THREAD = "import threading; threading.Thread(target=threading.Event().wait, daemon=True).start()"


def session_start(inn):
    return inn.admin.http.get("/agents/probe").json()["versions"]["latest"]["session_start"]


def diagnosis(inn):
    findings = inn.admin.http.get("/server/diagnosis").json()["data"]
    return next(finding["detail"] for finding in findings if finding["topic"] == "probe:1")


def starts_cold(inn, session):
    inn.user("ana").say("probe", "pass", session=session)
    return "Starting cold" in inn.session_log("probe", session)


@pytest.fixture
def inn(start_inn):
    server = start_inn("--session-start=cold")
    server.deploy(SAMPLE_AGENTS / "probe")
    return server


def test_the_status_follows_the_servers_setting(inn):
    assert "switched off" in session_start(inn)["reason"]

    inn.restart("--session-start=fork")
    until(lambda: session_start(inn)["kind"] == "fork")
    assert "forked from its template" in diagnosis(inn) and not starts_cold(inn, "fast")

    inn.restart("--session-start=cold")
    assert "switched off" in session_start(inn)["reason"] and "switched off" in diagnosis(inn)


def test_the_status_follows_a_template_that_no_longer_starts(inn):
    inn.restart("--session-start=fork")
    until(lambda: session_start(inn)["kind"] == "fork")
    inn.stop()
    [dependency] = inn.data.glob("versions/**/site-packages/yarl/__init__.py")
    sound = dependency.rename(dependency.with_suffix(".sound"))  # it may be a link into the build cache
    dependency.write_text(sound.read_text() + LEAVE_A_THREAD)
    inn.start()
    assert starts_cold(inn, "slow")
    until(lambda: session_start(inn)["kind"] == "cold")
    assert "thread" in session_start(inn)["reason"] and "thread" in diagnosis(inn)

    sound.replace(dependency)
    inn.restart()
    assert not starts_cold(inn, "fast")
    until(lambda: session_start(inn)["kind"] == "fork")
