import pytest

from tests.memory.support import OWN, Mind, embedding, marker, new_store
from tests.support import refusal, status


def test_a_store_is_created_changed_listed_and_deleted(inn, ana):
    api, name = inn.admin.project.beta.memory_stores, new_store(inn, f"naïve store {marker()}", metadata={"owner": "a"})
    Mind(ana, name).tell("I keep bees.").result()
    assert status(lambda: new_store(inn, name)) == 409
    changed = api.update(name, description="Notes", metadata={"team": "x"})
    assert (changed.description, changed.metadata) == ("Notes", {"owner": "a", "team": "x"})
    assert api.get(name).definition.options.user_profile_enabled
    assert name in [store.name for store in api.list(limit=2)]
    assert status(lambda: inn.app.project.beta.memory_stores.delete(name)) == 403
    assert api.delete(name).deleted
    assert status(lambda: api.get(name)) == 404
    assert Mind(ana, new_store(inn, name)).recall("bees") == []


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"user_profile_details": "No health data"}, "user_profile_details"),
        ({"graph_enabled": True}, "graph_enabled"),
        ({"default_ttl_seconds": -1}, "default_ttl_seconds"),
        ({"metadata": {"denied_patterns": "("}}, "denied_patterns"),
        ({"name": "a:b"}, "name"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused(inn, settings, named):
    code, error = refusal(lambda: new_store(inn, **settings))
    assert code == 400 and named in error["message"]


def test_a_bad_change_leaves_the_store_as_it_was(inn, store):
    api = inn.admin.project.beta.memory_stores
    assert status(lambda: api.update(store, metadata={"allowed_kinds": "gossip"})) == 400
    assert api.get(store).metadata == {}


def test_a_scope_alone_gives_the_profile_and_a_query_gives_every_kind(mind, ana):
    first = mind.remember("Prefers aisle seats")
    mind.remember("Talked about a trip to Oslo", "chat_summary")
    mind.remember("Book trains, not planes", "procedural")
    mind.remember("Is vegan")
    assert (first.scope, first["source"], first["writer"]) == (ana.name, "unknown", "caller:app")
    assert mind.recall() == ["Is vegan", "Prefers aisle seats"]
    assert mind.recall("Norway", 1, previous_search_id="nobody's") == ["Talked about a trip to Oslo"]
    assert len(mind.recall("travel")) == 4
    assert mind.contents(kind="procedural") == ["Book trains, not planes"]


def test_a_listing_survives_deleting_what_it_lists(mind):
    for number in range(7):
        mind.remember(f"Fact {number}")
    for item in mind.api.list_memories(mind.store, scope=OWN, limit=3):
        mind.api.delete_memory(mind.store, item.memory_id)
    assert mind.contents() == []


def test_a_repeated_request_stores_one_memory(mind):
    twice = [mind.remember("Keeps bees", headers={"x-ms-client-request-id": "one"}) for _ in range(2)]
    mind.remember("Plays chess", headers={"x-ms-client-request-id": "one"})
    assert twice[0].memory_id == twice[1].memory_id
    assert mind.contents() == ["Keeps bees", "Plays chess"]


def test_a_correction_has_a_history_and_can_be_undone(mind):
    item = mind.remember("Lives in Porto")
    undo = f"/memory_stores/{mind.store}/items/{item.memory_id}:undo"
    assert mind.guest.http.post(undo).status_code == 409
    assert mind.recall("home") == ["Lives in Porto"]
    for city in ("Ghent", "Ghent", "Lyon"):
        mind.api.update_memory(mind.store, item.memory_id, content=f"Lives in {city}")
    assert mind.history(item) == ["Lives in Porto", "Lives in Ghent", "Lives in Lyon"]
    assert mind.guest.http.post(undo).json()["content"] == "Lives in Ghent"
    assert mind.guest.http.post(undo, json={"version": 1}).json()["version"] == 5
    assert mind.recall("home") == ["Lives in Porto"]


def test_every_kind_of_write_passes_admission(inn, ana):
    rules = {"denied_patterns": "salary", "max_memories_per_scope": "2"}
    mind = Mind(ana, new_store(inn, metadata=rules, procedural_memory_enabled=False))
    item = mind.remember("Keeps bees")
    for write, reason in [
        (lambda: mind.remember("Has a big salary"), "denied_pattern"),
        (lambda: mind.remember("Be brief", "procedural"), "kind_not_allowed"),
        (lambda: mind.api.update_memory(mind.store, item.memory_id, content="4111111111111111"), "payment_card"),
    ]:
        code, error = refusal(write)
        assert (code, error["code"], error["details"][0]["reason"]) == (400, "memory_refused", reason)
    mind.tell("My salary is high. I play chess.").result()
    mind.tell("I own a kayak.").result()
    assert "scope_full" in refusal(lambda: mind.remember("One more"))[1]["message"]
    old = {"content": "Is paid", "history": [{"content": "Salary of 9"}]}
    assert mind.post("/items:import", memories=[old, {"content": "New"}])["outcomes"] == [
        "denied_pattern",
        "scope_full",
    ]
    assert mind.contents() == ["Keeps bees", "I play chess."]
    assert mind.reasons() == ["denied_pattern"] * 3 + ["kind_not_allowed", "payment_card"] + ["scope_full"] * 3


@pytest.mark.parametrize(
    ("path", "body", "code"),
    [
        (":update_memories", {"items": [{"type": "message", "content": 3}]}, 400),
        (":update_memories", {"items": [{"role": ["user"], "content": "x"}]}, 400),
        (":update_memories", {"items": "x", "update_delay": -1}, 400),
        (":update_memories", {"items": "x" * 1_000_001}, 413),
        (":update_memories", {"items": []}, 202),
        (":search_memories", {"items": "x", "options": {"max_memories": 0}}, 400),
        (":search_memories", {"items": [{"type": ["odd"], "output": {"a": [1, None]}}]}, 200),
        (":search_memories", {"items": "?! \u0000"}, 200),
        (":search_memories", {"items": "long " * 100_000}, 200),
        ("/items", {"content": "a\u0000", "kind": "user_profile"}, 400),
        ("/items", {"content": "a", "kind": "gossip"}, 400),
    ],
    ids=range(11),
)
def test_odd_input_gets_a_plain_answer(mind, path, body, code):
    mind.remember("!!!")
    answer = mind.guest.http.post(f"/memory_stores/{mind.store}{path}", json={"scope": OWN, **body})
    assert answer.status_code == code


def test_any_other_embedding_model_is_the_upstreams(inn, ana):
    mind = Mind(ana, new_store(inn, embedding_model="vectors"))
    inn.model.say(embedding([1, 0, 0]), embedding([0, 1, 0]), embedding([0, 5, 1]), embedding([1, 0]), embedding())
    mind.remember("first")
    mind.remember("second")
    assert mind.recall("my password is hunter2") == ["second", "first"]
    assert inn.model.requests[2].body == {"model": "vectors", "input": ["my password is [removed]"]}
    assert refusal(lambda: mind.remember("third"))[1]["code"] == "embedding_model_changed"
    assert refusal(lambda: mind.recall("anything"))[1]["code"] == "upstream_error"


def test_a_store_that_is_deleted_while_its_first_memory_is_embedded_gives_a_conflict(inn, ana):
    mind = Mind(ana, new_store(inn, embedding_model="vectors"))

    def delete_then_embed(_):
        inn.admin.project.beta.memory_stores.delete(mind.store)
        return embedding([1, 0])

    inn.model.script = delete_then_embed
    assert status(lambda: mind.remember("Keeps bees")) == 409
