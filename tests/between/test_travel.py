"""Runs the example's one command, then reads what each sandbox received from the sandboxes' own files."""

import json
import os
import subprocess
import sys

import pytest

from innkeep.cli import travel_script as script
from innkeep.testing.model import ScriptedModel


def demo(data, build_cache, *flags, **variables):
    environment = {**os.environ, "INNKEEP_BUILD_CACHE": str(build_cache), **variables}
    command = [sys.executable, "-m", "innkeep", "demo-travel", f"--data={data}", *flags]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def story(tmp_path_factory, innkeep_build_cache):
    """The script stands in for a configured model, so that the test sees the model's requests too."""
    data = tmp_path_factory.mktemp("travel") / "data"
    with ScriptedModel(script.scripted_model) as model:
        printed = demo(data, innkeep_build_cache, "--model=chosen", INNKEEP_MODEL_URL=model.url, INNKEEP_MODEL_KEY="k")
    sandboxes = [[json.loads(line) for line in file.read_text().splitlines()] for file in data.rglob("received.jsonl")]
    return printed, sandboxes, model.requests


def inputs_of(sandboxes, agent):
    """For each of the agent's sandboxes, what it was sent."""
    requests = [[note["request"] for note in notes if "request" in note] for notes in sandboxes]
    own = [each for each in requests if each[0]["agent_reference"]["name"] == agent]
    assert {key for each in own for request in each for key in request} <= {
        "input",
        "agent_reference",
        "agent_session_id",
    }
    return sorted(([json.loads(request["input"]) for request in each] for each in own), key=len)


def test_each_specialist_received_only_its_part(story):
    _, sandboxes, _ = story
    bens, anas = inputs_of(sandboxes, "itinerary")
    assert bens == [{"destination": "Oslo", "preferences": []}]
    assert anas == [
        {"destination": "Lisbon", "preferences": ["transport: prefers day trains"]},
        {"destination": "Porto", "preferences": []},
    ]
    assert inputs_of(sandboxes, "payment") == [
        [{"offer_id": "lisbon-3-days", "total_cents": 63_000, "card_ending": "1111"}]
    ]
    assert [note["history"] for notes in sandboxes for note in notes if "history" in note] == [[]] * 4


def test_only_the_orchestrator_wrote_the_itinerary(story):
    printed, sandboxes, _ = story
    refusals = [note["refused"] for notes in sandboxes for note in notes if "refused" in note]
    assert ["Only travel writes itinerary" in refusal for refusal in refusals] == [True] * 3
    assert "itinerary version 1, proposed by itinerary, accepted by travel" in printed
    assert "payment version 1, proposed by payment, accepted by travel" in printed


def test_a_preference_is_remembered_corrected_and_forgotten_and_the_card_never(story):
    printed, _, requests = story
    remembered = [line.partition("memory: ")[2] for line in printed.splitlines() if "memory: " in line]
    night, day = (
        "transport: prefers night trains (version 1, for 30 days)",
        "transport: prefers day trains (version 2, for 30 days)",
    )
    assert [line for line in remembered if "trains" in line] == [night, day, day]
    assert "refused (payment_card)" in printed
    recalled = [
        str(item) for request in requests for item in request.body["input"] if "Remembered about me" in str(item)
    ]
    assert "night trains" in recalled[0]
    assert "trains" not in recalled[-1]
    assert not [text for text in (*remembered, *recalled) if script.CARD in text]


def test_the_second_traveller_saw_none_of_it(story):
    printed, _, requests = story
    bens = [request.text for request in requests if "Oslo" in request.text]
    assert len(bens) == 3
    assert not [word for word in ("Lisbon", "trains", script.PRIVATE, script.CARD) for text in bens if word in text]
    assert "refused, 404" in printed


def test_the_configured_model_was_used(story):
    assert {(request.body["model"], request.headers["authorization"]) for request in story[2]} == {
        ("chosen", "Bearer k")
    }


def test_it_runs_with_no_model_configured(tmp_path, innkeep_build_cache):
    printed = demo(tmp_path / "data", innkeep_build_cache)
    assert 'itinerary saw: {"destination":"Lisbon","preferences":["transport: prefers day trains"]}' in printed
