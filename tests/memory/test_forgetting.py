import json
import time

import pytest
from sqlalchemy import select

from innkeep.db.tables.memory import memories
from tests.memory.support import Mind, marker, new_store, proposing
from tests.support import files_holding, status, until


def test_deleting_one_users_scope_spares_the_other_and_an_empty_scope_is_refused(inn, ana, bo, store):
    for guest in (ana, bo):
        for fact in ("Keeps bees", *(f"{guest.name} fact {number}" for number in range(4))):
            Mind(guest, store).remember(fact)
    api = inn.app.project.beta.memory_stores
    assert api.delete_scope(store, scope=ana.name).deleted
    assert [status(lambda empty=empty: api.delete_scope(store, scope=empty)) for empty in ("", " ")] == [400, 400]
    assert Mind(ana, store).recall("bees") == []
    assert len(Mind(bo, store).recall("bees")) == 5


@pytest.mark.parametrize("by", ["id", "scope", "conversation"])
def test_forgetting_takes_text_versions_vectors_and_queued_work_out_of_the_files(inn, mind, by):
    old, new, source = marker(), marker(), {"x-innkeep-conversation-id": "chat"}
    [created] = mind.tell(f"The locker word is {old}.", conversation="chat").result().memory_operations
    memory_id = created.memory_item.memory_id
    mind.api.update_memory(mind.store, memory_id, content=f"The locker word is {new}.")
    mind.queue(f"The locker word is {old}.", 300, headers=source)
    with inn.database() as database:
        vector = database.read_now(lambda db: db.scalar(select(memories.c.vector).where(memories.c.id == memory_id)))
    assert mind.recall("locker") and files_holding(inn, old) and files_holding(inn, new)
    if by == "id":
        mind.api.delete_memory(mind.store, memory_id)
    else:
        mind.post(":delete_scope" if by == "scope" else ":forget_conversation", conversation="chat")
    assert files_holding(inn, old) == files_holding(inn, new) == []
    assert not any(vector[:64] in file.read_bytes() for file in inn.data.glob("innkeep.db*"))
    mind.tell("Thanks").result()
    assert mind.recall("locker") == []


def test_forgetting_a_conversation_keeps_what_others_taught_and_reports_the_unknown(mind):
    mind.tell("I have a knee injury. ", conversation="first").result()
    mind.tell("The physio saw the injury on Monday.", conversation="first").result()
    mind.tell("I love jazz.", conversation="second").result()
    mind.remember("Keeps bees")
    report = mind.post(":forget_conversation", conversation="first")
    assert (report["deleted"], report["unknown_source"]) == (2, 1)
    assert [(item.content, item["source"]) for item in mind.items()] == [
        ("I love jazz.", "second"),
        ("Keeps bees", "unknown"),
    ]


def test_what_a_chat_model_carried_into_a_later_memory_is_forgotten_too(inn, modelled):
    injury = marker()
    inn.model.say(
        proposing((f"Has a {injury} injury", f"I have a {injury} injury")),
        proposing((f"Has a {injury} injury and loves jazz", "I love jazz", 1)),
    )
    modelled.tell(f"I have a {injury} injury.", conversation="first").result()
    modelled.tell("I love jazz.", conversation="second").result()
    assert modelled.post(":forget_conversation", conversation="first")["reverted"] == 1
    assert [(item.content, item["source"]) for item in modelled.items()] == [("I love jazz", "second")]
    assert modelled.recall("music") == ["I love jazz"] and files_holding(inn, injury) == []


def test_summaries_of_two_conversations_are_never_merged(inn, modelled):
    for conversation, topic, replaces in (("first", "boilers", []), ("second", "jazz", [1])):
        summary = {"kind": "chat_summary", "content": f"Discussed {topic}", "evidence": topic, "replaces": replaces}
        inn.model.say(json.dumps({"memories": [summary]}))
        modelled.tell(f"Tell me about {topic}.", conversation=conversation).result()
    assert modelled.contents() == ["Discussed boilers", "Discussed jazz"]


def test_forgetting_the_conversation_that_changed_a_fact_brings_the_old_one_back(inn, modelled):
    inn.model.say(proposing(("Lives in Porto", "I live in Porto")), proposing(("Lives in Ghent", "in Ghent", 1)))
    modelled.tell("I live in Porto.", conversation="first").result()
    modelled.tell("I live in Ghent.", conversation="second").result()
    assert modelled.recall("home") == ["Lives in Ghent"]
    modelled.post(":forget_conversation", conversation="second")
    assert modelled.recall("home") == ["Lives in Porto"]


def test_an_expired_memory_leaves_results_and_files(inn, ana):
    mind, word = Mind(ana, new_store(inn, default_ttl_seconds=1)), marker()
    item = mind.remember(f"Is travelling to {word}")
    mind.recall("travelling")
    assert item["expires_at"] - item["updated_at"] == 1
    until(lambda: time.time() > item["expires_at"] + 1)
    assert mind.recall("travelling") == mind.recall() == mind.items() == []
    assert status(lambda: mind.api.get_memory(mind.store, item.memory_id)) == 404
    until(lambda: not files_holding(inn, word))


def test_no_cached_index_keeps_a_wording_that_forgetting_cut_back(inn, ana, modelled):
    inn.model.say(
        proposing(("Has a knee injury", "I have a knee injury")),
        proposing(("Has a knee injury and loves jazz", "I love jazz", 1)),
    )
    modelled.tell("I have a knee injury.", conversation="first").result()
    modelled.tell("I love jazz.", conversation="second").result()
    # With a second label, the user's view and an agent's view of the default label are cached apart.
    modelled.post("/items:import", memories=[{"content": "Keeps bees", "label": "other"}])
    (user,) = inn.admin.http.get("/users", params={"user": ana.name}).json()["data"]

    def as_an_agent_sees_it():
        default_label = Mind(inn.admin, modelled.store, user["id"])
        found = default_label.post(":search_memories", caller="app", user=ana.name, items="music")
        return [hit["memory_item"]["content"] for hit in found["memories"]]

    assert as_an_agent_sees_it() == ["Has a knee injury and loves jazz"]
    modelled.post(":forget_conversation", conversation="first")
    assert as_an_agent_sees_it() == ["I love jazz"]
