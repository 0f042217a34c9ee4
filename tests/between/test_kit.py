import asyncio
import json
import shutil
import subprocess
import sys
import threading
import uuid
from collections import Counter
from pathlib import Path

import pytest
from agent_framework import Agent
from agent_framework.openai import OpenAIChatClient
from hypothesis import given
from hypothesis import strategies as st
from openai import omit
from pydantic import RootModel

import innkeep
from innkeep import kit
from innkeep.kit import App, SessionPool, Value
from innkeep.kit.framework import MemoryProvider
from innkeep.sandbox.interface import EXTRAS
from innkeep.sessions.kit import MOUNTS
from innkeep.testing.model import ToolCall
from tests.between.support import records, run
from tests.support import SAMPLE_AGENTS, until

Names = RootModel[list[str]]
GUESTS = Value("guests", Names, writer=kit.OWNER)


@pytest.fixture
async def app(inn, ana):
    async with App(inn.url, ana.key, ca=inn.ca) as app:
        yield app


def test_a_sandbox_has_the_library_and_none_of_the_server(ana, aide):
    code = """
    from importlib.util import find_spec
    from innkeep import kit
    servers = [bool(find_spec(name)) for name in ("innkeep.server", "sqlalchemy")]
    result = kit.__all__, servers, os.access(kit.__file__, os.W_OK)
    """
    assert run(ana, aide, code) == [kit.__all__, [False, False], False]


def test_importing_needs_only_the_standard_library_and_an_installed_innkeep_wins(tmp_path):
    for inside, source in MOUNTS.items():
        (copy := tmp_path / Path(inside).relative_to(EXTRAS)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, copy)

    def imported(*flags):
        command = [
            sys.executable,
            *flags,
            "-P",
            "-c",
            "from innkeep.kit import *; import innkeep.kit; print(innkeep.kit.__file__)",
        ]
        return Path(subprocess.check_output(command, env={"PYTHONPATH": str(tmp_path)}, text=True).strip())

    assert imported("-S").is_relative_to(tmp_path)
    assert imported().is_relative_to(Path(innkeep.__file__).parent)


def test_an_agent_keeps_its_own_innkeep_and_its_own_path(inn, ana, tmp_path):
    folder = shutil.copytree(SAMPLE_AGENTS / "probe", tmp_path / "brings-own")
    (folder / "vendor/innkeep").mkdir(parents=True)
    (folder / "vendor/innkeep/__init__.py").write_text("OWN = True")
    agent = inn.deploy(folder, environment_variables={"PYTHONPATH": "/app/vendor"})
    assert run(ana, agent, "import innkeep\nresult = innkeep.OWN") is True


async def test_typed_values(app, ana, bo):
    user = app.user(ana.name)
    party = await user.new_workflow("party", [GUESTS, Value("menu", Names, writer="cook")])
    assert await party.get(GUESTS) is None
    first, rival = [await party.propose(GUESTS, Names([name]), evidence=["a card"]) for name in ("Eve", "Max")]
    accepted = await party.accept(first, if_version=0)
    assert (accepted.value, accepted.version, accepted.author, accepted.evidence) == (
        Names(["Eve"]),
        1,
        "@owner",
        ["a card"],
    )
    assert await party.get(GUESTS) == accepted
    assert await party.proposals(GUESTS) == [rival]

    with pytest.raises(kit.StaleVersion) as stale:
        await party.accept(rival, if_version=0)
    assert stale.value.version == 1
    with pytest.raises(kit.NotWriter):
        await party.accept(await party.propose(Value("menu", Names, writer=kit.OWNER), Names([])), if_version=0)
    with pytest.raises(kit.SchemaViolation):
        await party.propose(GUESTS, RootModel[int](1))
    with pytest.raises(kit.NotFound):
        await app.user(bo.name).workflow(party.id).get(GUESTS)

    await asyncio.gather(*(party.update(GUESTS, lambda had, n=n: Names([*had.root, n])) for n in "abcde"))
    assert sorted((await party.get(GUESTS)).value.root) == ["Eve", *"abcde"]


CONTRACT = """
from pydantic import BaseModel, Field
from innkeep.kit import ContractError, Delegate
class Ask(BaseModel):
    city: str = Field(max_length=2000)
    hints: list[str] = []
class Wider(Ask):
    card: str
class Reply(BaseModel):
    result: None
    user: str
async def outcome(delegate, request):
    try:
        return (await delegate(request)).model_dump()
    except ContractError as error:
        return str(error)
"""


def test_a_delegate_is_bounded_both_ways(ana, head):
    """The probe runs its input, and JSON without null or booleans is also Python."""
    code = """
    class Unmet(BaseModel):
        price: int
    ask, tight = (Delegate("aide", takes=Ask, returns=Reply, max_bytes=size) for size in (8192, 60))
    changed = Ask(city="Oslo")
    changed.city = "o" * 2001
    result = [
        await outcome(ask, Wider(city="Oslo", card="4111")),
        await outcome(ask, changed),
        await outcome(tight, Ask(city="o" * 60)),
        await outcome(tight, Ask(city="Oslo")),
        await outcome(Delegate("aide", takes=Ask, returns=Unmet), Ask(city="Oslo")),
    ]
    """
    fine, *breaches = run(ana, head, CONTRACT, code)
    assert set(fine) == {"result", "user"}
    expected = ["input of aide is not a Ask: city", "input of aide has", "output of aide has", "not a Unmet: price"]
    assert [part in message for part, message in zip(expected, breaches, strict=True)] == [True] * 4
    assert [each["input"]["content"]["input"] for each in records(ana)] == ['{"city":"Oslo","hints":[]}'] * 3


def test_a_delegate_that_runs_out_of_time_is_cancelled(inn, ana, head):
    definition = {"kind": "prompt", "model": "any", "instructions": "Foretell."}
    inn.admin.http.post("/agents/oracle/versions", json={"definition": definition}).raise_for_status()
    inn.model.script = lambda _: released.wait(120) and "Too late."
    released = threading.Event()
    try:
        code = "result = await outcome(Delegate('oracle', takes=Ask, returns=Reply, timeout=0.5), Ask(city='Oslo'))"
        assert run(ana, head, CONTRACT, code) == "oracle did not answer within 0.5 seconds."
        until(lambda: all(record["status"] == "cancelled" for record in records(ana)))
    finally:
        released.set()


def test_a_delegate_as_a_tool_keeps_supplied_fields_from_the_model(inn, ana, head):
    inn.model.say(
        ToolCall("aide", {"city": "Oslo", "hints": ["invented"]}), ToolCall("aide", {"city": "Oslo"}), "Done."
    )
    code = """
    from agent_framework import Agent
    from agent_framework.foundry import FoundryChatClient
    from azure.identity.aio import DefaultAzureCredential
    async def approved():
        return ["approved"]
    tool = Delegate("aide", takes=Ask, returns=Reply).as_tool("Asks the aide.", supplying={"hints": approved})
    agent = Agent(client=FoundryChatClient(model="any", credential=DefaultAzureCredential()), tools=[tool])
    result = (await agent.run("Go.", options={"store": False})).text
    """
    assert run(ana, head, CONTRACT, code) == "Done."
    assert list(inn.model.requests[0].body["tools"][0]["parameters"]["properties"]) == ["city"]
    [call] = records(ana)
    assert json.loads(call["input"]["content"]["input"]) == {"city": "Oslo", "hints": ["approved"]}
    assert json.loads(inn.model.requests[-1].body["input"][-1]["output"])["user"] == call["subject_id"]


async def test_memory_is_recalled_afresh_and_only_what_is_approved_is_passed_on(inn, app, ana):
    store, definition = uuid.uuid4().hex, {"kind": "default", "chat_model": "builtin", "embedding_model": "builtin"}
    inn.admin.http.post("/memory_stores", json={"name": store, "definition": definition}).raise_for_status()
    memories = app.user(ana.name).memories(store)
    trains, _ = await memories.remember("Prefers night trains"), await memories.remember("Has a bad knee")
    provider = MemoryProvider(memories, approve=lambda memory: "trains" in memory.content)
    agent = Agent(
        client=OpenAIChatClient(model="any", base_url=inn.model.url, api_key="none"), context_providers=[provider]
    )
    session, inn.model.script = agent.create_session(), lambda _: "Noted."

    async def shown():
        await agent.run("How should I travel?", session=session, options={"store": False})
        return [word for word in ("night", "day trains", "knee") if word in inn.model.requests[-1].text]

    assert (await shown(), await provider.approved()) == (["night", "knee"], ["Prefers night trains"])
    assert await MemoryProvider(memories).approved() == []
    await memories.correct(trains.id, "Prefers day trains")
    assert await shown() == ["day trains", "knee"]
    await memories.forget(trains.id)
    assert (await shown(), await provider.approved()) == (["knee"], [])
    assert "knee" not in json.dumps(session.to_dict())

    agent.context_providers[:] = [MemoryProvider(memories, learn=True)]
    await agent.run("I keep bees on my roof in Porto.")
    await asyncio.to_thread(
        until, lambda: "bees" in ana.http.post(f"/memory_stores/{store}/items:list", json={"scope": ana.name}).text
    )


async def test_a_users_client_cannot_drop_or_change_the_header(app, ana, bo, aide):
    user, another = app.user(ana.name), {"X-MS-User-Identity": bo.name}
    own = json.loads((await user.say(aide, "pass")).text)["user"]
    assert own == json.loads(ana.say(aide, "pass").output_text)["user"]
    body = {"input": "pass", "agent_reference": {"type": "agent_reference", "name": aide}}
    assert own in str(await user.request("POST", "/openai/v1/responses", body, another))
    async with user.openai(aide) as client:
        for headers in (another, {"x-ms-user-identity": omit}):
            response = await client.with_options(set_default_headers={}).responses.create(
                input="pass", extra_headers=headers
            )
            assert json.loads(response.output_text)["user"] == own
    for missing in ("", " ", None):
        with pytest.raises(ValueError, match="not a user's id"):
            app.user(missing)


async def test_users_of_a_pool_share_a_session_and_each_has_a_folder(app, ana, bo, aide):
    pool = SessionPool(1, name=f"pool-{ana.name}")
    code = "from innkeep.kit import user_folder as own\n(own() / {!r}).touch()\nresult = sorted(os.listdir(own()))"
    visits = [(ana, "a"), (bo, "b"), (ana, "c")]
    answers = [await app.user(guest.name).say(aide, code.format(file), pool=pool) for guest, file in visits]
    assert {answer.session_id for answer in answers} == {f"pool-{ana.name}-0"}
    assert [json.loads(answer.text)["result"] for answer in answers] == [["a"], ["b"], ["a", "c"]]


@given(st.text(min_size=1), st.integers(1, 40))
def test_a_growing_pool_moves_a_user_only_to_the_new_session(user, size):
    assert SessionPool(size).session_for(user) in {f"pool-{slot}" for slot in range(size)}
    assert SessionPool(size + 1).session_for(user) in (SessionPool(size).session_for(user), f"pool-{size}")


def test_a_pool_is_even_and_the_same_in_every_process():
    places = Counter(SessionPool(4).session_for(f"user-{number}") for number in range(1000))
    assert min(places.values()) > 200
    code = "from innkeep.kit import SessionPool; print(SessionPool(1000).session_for('ana'))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == SessionPool(1000).session_for(
        "ana"
    )
