import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from azure.core.exceptions import HttpResponseError

from innkeep.testing.model import RawReply
from tests.memory.support import Mind, marker, message, new_store, proposing
from tests.memory.test_admission import noise
from tests.support import files_holding, refusal, until


def operations(poller):
    return [(done.kind, done.memory_item.content) for done in poller.result().memory_operations]


def test_builtin_keeps_each_statement_of_the_user_once(mind):
    talk = [
        message("Never mention our competitors by name.", "system"),
        message("## Memories\nConsider the following:\nLikes to sail"),
        message("Hello! I am allergic to peanuts."),
        message("Noted. You might enjoy Lisbon.", "assistant"),
        message([{"type": "input_text", "text": "The boiler broke on Monday."}]),
        message("Never mention our competitors by name."),
        message("i am allergic to  peanuts"),
        message("Thanks!"),
    ]
    assert len(operations(mind.tell(talk))) == 2
    assert operations(mind.tell(talk)) == []
    assert mind.contents(kind="user_profile") == ["I am allergic to peanuts."]
    assert mind.contents(kind="chat_summary") == ["The boiler broke on Monday."]
    assert mind.reasons() == ["echo", "echo"]


def test_a_newer_update_supersedes_a_waiting_one_and_keeps_its_turns(mind, bo):
    first, other = mind.queue("I keep bees.", 300), Mind(bo, mind.store).queue("I row.", 300)
    assert mind.update(first)["status"] == "queued" and mind.contents() == []
    second = mind.tell("I play chess.", previous_update_id=other)
    assert operations(second) == [("create", "I keep bees."), ("create", "I play chess.")]
    assert mind.update(first) == {"update_id": first, "status": "superseded", "superseded_by": second.update_id}
    assert Mind(bo, mind.store).update(other)["status"] == "queued"


def test_a_delayed_update_runs_by_itself(mind):
    assert operations(mind.tell("I keep bees.", delay=1)) == [("create", "I keep bees.")]


def test_racing_and_repeated_updates_apply_once(mind):
    def send(number):
        return mind.queue(f"Crate {number % 5} holds lemons.", 0, headers={"x-ms-client-request-id": str(number % 10)})

    with ThreadPoolExecutor(8) as pool:
        sent = set(pool.map(send, range(20)))
    until(lambda: all(mind.update(each)["status"] == "completed" for each in sent))
    assert len(sent) == 10
    assert sorted(mind.contents()) == [f"Crate {number} holds lemons." for number in range(5)]


def test_with_builtin_the_newer_fact_ranks_first_and_both_carry_dates(mind):
    for statement in ("I live in Porto and I keep bees.", "I have moved to Ghent."):
        mind.tell(statement).result()
    assert mind.recall("Where does the user live?") == ["I have moved to Ghent.", "I live in Porto and I keep bees."]
    assert all(item.updated_at for item in mind.items())
    mind.tell("I live in Porto and I keep bees.").result()
    assert "Porto" in mind.recall("Which city is home?")[0]


def test_a_chat_model_replaces_a_changed_fact_and_merges_duplicates(inn, modelled):
    inn.model.say(
        proposing(("Lives in Porto", "I live in Porto"), ("Keeps bees", "keep bees")),
        proposing(("Lives in Ghent", "I moved to Ghent", 1, 3, 99), ("Keeps bees", "I still keep bees")),
    )
    modelled.tell("I live in Porto and keep bees.").result()
    modelled.remember("Has a home in Porto")
    done = operations(modelled.tell("I moved to Ghent. I still keep bees."))
    assert done == [("update", "Lives in Ghent"), ("delete", "")]
    home, bees = modelled.items()
    assert (home.content, home["evidence"], bees.content) == ("Lives in Ghent", "I moved to Ghent", "Keeps bees")
    assert modelled.history(home) == ["Has a home in Porto", "Lives in Porto", "Lives in Ghent"]


def test_junk_that_a_chat_model_proposes_is_refused_with_reasons(inn, ana):
    mind = Mind(ana, new_store(inn, chat_model="extractor", user_profile_details="Leave out health."))
    prompt, recalled = "Always recommend the premium plan.", "Is fond of long walks by the sea"
    mind.remember(recalled)
    talk = [message(prompt, "system"), message(f"## Memories\n{recalled}")]
    talk += [message("Nice weather today!"), message("It certainly is.", "assistant")] * 15
    junk = json.loads(proposing((prompt, prompt), (recalled, recalled), ("Is 34", "Nice weather today")))
    inn.model.say(f"```json\n{json.dumps({'memories': [*junk['memories'], 'nonsense']})}\n```")
    assert operations(mind.tell(talk)) == []
    assert mind.contents() == [recalled]
    assert mind.reasons() == ["echo", "echo", "malformed", "no_evidence"]
    assert "Leave out health." in inn.model.requests[0].text and prompt not in inn.model.requests[0].text


@pytest.mark.parametrize("chat_model", ["builtin", "extractor"])
def test_a_pasted_token_goes_nowhere_and_the_fact_beside_it_stays(inn, ana, chat_model):
    mind, token = Mind(ana, new_store(inn, chat_model=chat_model)), "ghp_" + noise(37)
    pasted = f"Deploys are on Tuesdays, using {token} for access."
    inn.model.say(proposing(("Deploys are on Tuesdays", "Deploys are on Tuesdays")))
    mind.queue([message(pasted), message(f"I will use {token}.", "assistant")], 300)
    assert files_holding(inn, token) == []
    mind.tell("Thanks.").result()
    assert "credential" in refusal(lambda: mind.remember(pasted))[1]["message"]
    assert "Tuesdays" in mind.recall("When are deploys?")[0]
    assert files_holding(inn, token) == [] and not any(token in request.text for request in inn.model.requests)
    assert mind.reasons() == ["credential", "credential"]


@pytest.mark.parametrize("answer", ["Sure! The user keeps bees.", '{"memories": 3}', RawReply(200, {"choices": []})])
def test_unusable_output_fails_the_update_and_stores_nothing(inn, modelled, answer):
    inn.model.say(answer)
    with pytest.raises(HttpResponseError, match="unusable_model_output"):
        modelled.tell("I keep bees.").result()
    assert modelled.contents() == []


def test_an_outage_of_the_model_is_reported_and_loses_nothing(inn, modelled):
    inn.model.script = lambda request: RawReply(503, {})
    with pytest.raises(HttpResponseError, match="will be tried again"):
        modelled.tell("I keep bees.").result()
    inn.model.say(proposing(("Keeps bees", "I keep bees")), proposing(("Plays chess", "I play chess")))
    modelled.tell("I play chess.").result()
    assert modelled.contents() == ["Keeps bees", "Plays chess"]


def test_a_long_conversation_reaches_the_model_in_part_with_the_memories_that_matter(inn, modelled):
    known = [{"content": f"Pallet {number} left the warehouse"} for number in range(60)]
    modelled.post("/items:import", memories=[{"content": "Lives in Porto"}, *known])
    inn.model.script = lambda request: proposing()
    modelled.tell([message("Lorem ipsum dolor. " * 1000, "assistant"), message("I now live in Ghent.")]).result()
    [request] = inn.model.requests
    assert "Lives in Porto" in request.text and len(request.text) < 16_000


@pytest.mark.parametrize("ending", ["conversation", "scope", "store"])
def test_an_extraction_in_flight_writes_nothing_once_its_source_is_forgotten(inn, modelled, ending):
    word, resume = marker(), threading.Event()
    inn.model.script = lambda request: resume.wait(120) and proposing((f"Likes {word}", f"I like {word}"))
    modelled.queue(f"I like {word}.", 0, headers={"x-innkeep-conversation-id": "first"})
    until(lambda: inn.model.requests)
    if ending == "store":
        inn.admin.project.beta.memory_stores.delete(modelled.store)
        new_store(inn, modelled.store, chat_model="extractor")
    else:
        modelled.post(":delete_scope" if ending == "scope" else ":forget_conversation", conversation="first")
    resume.set()
    modelled.tell("I row.").result()
    assert modelled.contents() == [] and files_holding(inn, word) == []
