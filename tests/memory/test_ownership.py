from pathlib import Path

import pytest

from tests.memory.support import OWN, Mind, new_store
from tests.support import refusal, said, status, until


def test_a_user_is_the_same_by_scope_and_by_either_header(inn, ana, mind):
    item = mind.remember("Prefers aisle seats")
    service = Mind(inn.app, mind.store, ana.name)
    assert service.recall("seats") == ["Prefers aisle seats"]
    assert service.api.get_memory(mind.store, item.memory_id).scope == ana.name
    assert Mind(inn.app, mind.store).recall("seats", headers={"x-memory-user-id": ana.name}) == ["Prefers aisle seats"]
    assert refusal(Mind(inn.app, mind.store).recall)[1]["code"] == "user_identity_required"


def test_a_scope_or_a_header_is_not_a_permission(inn, ana, bo, mind):
    mind.remember("Prefers aisle seats")
    as_ana = {"x-memory-user-id": ana.name}
    assert status(Mind(bo, mind.store, ana.name).recall) == 403
    assert status(lambda: Mind(bo, mind.store).recall(headers=as_ana)) == 403
    assert status(lambda: Mind(inn.app, mind.store, bo.name).recall(headers=as_ana)) == 403
    assert status(lambda: Mind(inn.caller("direct"), mind.store).recall(headers=as_ana)) == 403
    assert status(lambda: Mind(inn.app, mind.store).post("/items:list", caller="app", user=ana.name)) == 403
    for namesake in (inn.caller("direct"), inn.admin, inn.caller("other-app", "delegate")):
        assert Mind(namesake, mind.store, ana.name).recall("seats") == []


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("GET", "items/{item}"),
        ("POST", "items/{item}"),
        ("DELETE", "items/{item}"),
        ("GET", "items/{item}/history"),
        ("POST", "items/{item}:undo"),
        ("GET", "updates/{update}"),
    ],
)
def test_an_id_is_not_a_permission(inn, ana, bo, mind, method, path):
    path = path.format(item=mind.remember("Keeps bees").memory_id, update=mind.queue("I row.", 300))
    strangers = [bo, inn.caller("direct"), inn.caller("other-app", "delegate"), inn.user(ana.name, of="other-app")]
    for guest, store in [*((guest, mind.store) for guest in strangers), (ana, new_store(inn))]:
        assert guest.http.request(method, f"/memory_stores/{store}/{path}", json={"content": "x"}).status_code == 404
    assert mind.contents() == ["Keeps bees"]


def test_an_admin_names_a_caller_and_its_user(inn, ana, mind):
    item, admin = mind.remember("Keeps bees"), Mind(inn.admin, mind.store)
    assert admin.post("/items:list", caller="app", user=ana.name)["data"][0]["content"] == "Keeps bees"
    assert admin.api.get_memory(mind.store, item.memory_id).content == "Keeps bees"
    assert status(lambda: admin.post("/items:list", user=ana.name)) == 404


def test_for_a_caller_that_does_not_delegate_a_scope_is_a_label(inn, store):
    direct = inn.caller("direct")
    opaque_id = Mind(direct, store).remember("Default").scope
    Mind(direct, store, "team / 东").remember("Labelled")
    assert Mind(direct, store, opaque_id).contents() == ["Default"]
    assert Mind(direct, store, "team / 东").contents() == ["Labelled"]


def test_there_is_no_cap_of_a_hundred_scopes(inn, store):
    for number in range(101):
        Mind(inn.app, store, f"user-{number}").post("/items", content=f"Seat {number}", kind="user_profile")
    assert Mind(inn.app, store, "user-100").contents() == ["Seat 100"]


def test_an_unchanged_hosted_agent_with_one_fixed_scope_keeps_its_users_apart(inn, ana, bo):
    store, agent = new_store(inn, "companion"), inn.deploy(Path(__file__).parent / "agent", "companion")
    inn.model.script = lambda request: "You might enjoy Lisbon."
    told = ana.say(agent, "I cycle to work every day.")
    [item] = until(Mind(ana, store).items)
    assert (item.content, item["source"], item["writer"]) == ("I cycle to work every day.", told.id, "agent:companion")

    ana.say(agent, "How do I get to the office?")
    assert "I cycle to work" in inn.model.requests[-1].text
    bo.say(agent, "How do I get to the office?")
    assert "cycle" not in inn.model.requests[-1].text

    [exported] = Mind(ana, store).post("/items:export")["data"]
    Mind(inn.app, store, ana.name).api.delete_scope(store, scope=ana.name)
    assert Mind(ana, store).items() == []
    Mind(bo, store).post("/items:import", memories=[exported])
    bo.say(agent, "How do I get to the office?")
    assert "I cycle to work" in inn.model.requests[-1].text


def from_sandbox(guest, agent, store, path, *, session=None, call_id=False, **body):
    """The status and body that an agent's own code gets, and the session that it ran in."""
    source = f"""
import json, os, urllib.error, urllib.request
from azure.ai.agentserver.core import get_request_context
from azure.identity import DefaultAzureCredential
headers = {{"authorization": "Bearer " + DefaultAzureCredential().get_token("https://ai.azure.com/.default").token}}
headers |= {{"content-type": "application/json"}} | (get_request_context().platform_headers() if {call_id} else {{}})
url = os.environ["FOUNDRY_PROJECT_ENDPOINT"] + "/memory_stores/{store}{path}"
try:
    answer = urllib.request.urlopen(urllib.request.Request(url, json.dumps({body!r}).encode(), headers))
except urllib.error.HTTPError as refused:
    answer = refused
result = [answer.status, json.load(answer)]
"""
    reply = said(guest.say(agent, source, session=session))
    return *reply["result"], reply["session"]


def test_a_store_is_written_by_its_owner_and_searched_by_its_readers(inn, ana, probe):
    stores, fact = inn.admin.project.beta.memory_stores, {"scope": OWN, "content": "Rows", "kind": "user_profile"}
    store = new_store(inn)
    code, item, session = from_sandbox(ana, probe, store, "/items", **fact)
    assert code == 200 and ana.name not in item["scope"]
    assert stores.get(store).metadata == {"owner": probe}

    stores.update(store, metadata={"owner": "another"})
    assert from_sandbox(ana, probe, store, ":search_memories", session=session, scope=OWN)[0] == 403
    until(lambda: "add it to `readers`" in inn.session_log(probe, session))

    stores.update(store, metadata={"readers": f"third, {probe}"})
    assert from_sandbox(ana, probe, store, ":search_memories", session=session, scope=OWN)[1]["memories"]
    for path in ("/items", ":delete_scope", f"/items/{item['memory_id']}", ""):
        assert from_sandbox(ana, probe, store, path, session=session, **fact)[0] == 403


def test_in_a_shared_session_the_call_id_says_whose_memory_it_is(inn, ana, bo, pool, mind):
    mind.remember("Keeps bees")
    session = inn.app.project.agents.create_session(pool, {}).agent_session_id

    def search(guest, **options):
        return from_sandbox(guest, pool, mind.store, ":search_memories", session=session, scope=OWN, **options)[1]

    assert search(ana)["error"]["code"] == "call_id_required"
    assert len(search(ana, call_id=True)["memories"]) == 1
    assert search(bo, call_id=True)["memories"] == []
