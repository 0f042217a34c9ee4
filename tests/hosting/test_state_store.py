"""The state store, through the AgentServer SDK inside a sandbox."""

import textwrap
import uuid

import pytest

from tests.support import SAMPLE_AGENTS, said, until

AROUND = """
from azure.ai.agentserver.core.storage import FoundryStateStore, FoundryStorageError

async def failure(call):
    try:
        await call
    except FoundryStorageError as error:
        return error.status_code

async def value(key, **options):
    item = await store.get_item(key, **options)
    return item and item.value

async with await FoundryStateStore.get_or_create({name!r}, **{options!r}) as store:
{code}
"""


@pytest.fixture(scope="module")
def sharer(shared_inn):
    return shared_inn.deploy(SAMPLE_AGENTS / "probe", "sharer", metadata={"shared_state": "prices, rota"})


@pytest.fixture
def run(inn, probe):
    """Runs code that has `store`. Each guest keeps one session of each agent, unless another is named."""
    sessions = {}

    def run(guest, code, *, agent=probe, session=None, name="notes/ü ?", **options):
        body = textwrap.indent(textwrap.dedent(code), "    ")
        turn = AROUND.format(name=name, options=options, code=body)
        reply = said(guest.say(agent, turn, session=session or sessions.get((guest, agent))))
        run.session = sessions[guest, agent] = reply["session"]
        assert not str(reply["result"]).startswith("raised"), inn.session_log(agent, run.session)
        return reply["result"]

    return run


def test_a_store_is_one_users_and_one_agents_whatever_the_agent_asks(inn, probe, sharer, run, ana, bo):
    anas_id = said(ana.say(probe, "pass"))["user"]
    run(ana, "await store.set_item('budget', {'amount': 4200})", description="Ana's")
    assert "shared_state" in inn.session_log(probe, run.session)

    read = "result = await value('budget'), (await store.get()).description"
    assert run(bo, f"{read}; await store.delete()", user_id=anas_id) == [None, None]
    assert run(ana, read, agent=sharer) == [None, None]
    assert run(ana, read, session=uuid.uuid4().hex) == [{"amount": 4200}, "Ana's"]


def test_only_a_store_named_in_shared_state_is_shared(run, sharer, ana, bo):
    for name, seen in (("rota", {"n": 1}), ("rotas", None)):
        run(ana, "await store.set_item('monday', {'n': 1})", agent=sharer, name=name)
        assert run(bo, "result = await value('monday')", agent=sharer, name=name) == seen


def test_in_a_shared_session_the_call_id_alone_says_whose_state_it_is(run, pool, ana, bo):
    here, elsewhere = ({"agent": pool, "session": uuid.uuid4().hex} for _ in range(2))
    anas_call = run(ana, "await store.set_item('k', {'of': 'ana'}); result = call_id", **here)
    assert run(bo, "result = await value('k')", **here) is None
    assert run(ana, "result = await value('k')", **elsewhere) == {"of": "ana"}

    for call_id in (anas_call, "call_invented"):
        assert run(bo, f"result = await failure(value('k', call_id={call_id!r}))", **elsewhere) == 403
    code, body = run(bo, "result = await platform('GET', '/storage/state_stores/YQ', call_id=None)", **here)
    assert (code, body["error"]["code"]) == (400, "call_id_required")


def test_etags_let_one_of_many_writers_win(run, ana):
    code = """
        first = await store.create_item('list', {'n': 0})
        racing = [failure(store.set_item('list', {'n': n}, if_match=first.etag)) for n in range(8)]
        outcomes, now = await asyncio.gather(*racing), await store.get_item('list')
        try:
            await store.delete_item('list', if_match=first.etag)
        except FoundryStorageError as error:
            told = error.current_etag
        result = {
            'winner is stored': outcomes[now.value['n']] is None,
            'losers': outcomes.count(412),
            'loser learns the etag': told == now.etag != first.etag,
            'duplicate': await failure(store.create_item('list', {})),
            'must exist': await failure(store.set_item('absent', {}, require_exists=True)),
            'deleted': (await store.delete_item('list', if_match=now.etag)).deleted and await value('list') is None,
        }
    """
    assert list(run(ana, code).values()) == [True, 7, True, 409, 412, True]


def test_an_item_expires_although_it_is_read_and_its_key_is_free_again(run, ana):
    run(ana, "await store.set_item('k', {'n': 1})", name="lasting", item_ttl_seconds=-1)
    run(ana, "await store.set_item('k', {'n': 1})", item_ttl_seconds=1)
    until(lambda: run(ana, "result = await value('k')") is None)
    assert run(ana, "result = (await store.list_keys()).keys, await failure(store.create_item('k', {}))") == [[], None]
    assert run(ana, "result = await value('k')", name="lasting") == {"n": 1}


def test_keys_are_paged_and_filtered_by_tags(run, ana):
    code = r"""
        odd = 'a"b.c\\ ü'
        for n in range(7):
            await store.set_item(f'k/{n}', {}, tags={'even': str(n % 2 == 0), odd: str(n % 3)})

        async def listed(**options):
            keys, after = [], None
            while True:
                page = await store.list_keys(limit=2, after=after, **options)
                keys, after = keys + [int(each.key[2:]) for each in page.keys], page.last_id
                if not page.has_more:
                    return keys

        result = [await listed(), await listed(order='asc', tags={'even': 'True'})]
        result += [await listed(tags={'even': 'True', odd: '0'}), await listed(tags={'other': ''})]
    """
    assert run(ana, code) == [[6, 5, 4, 3, 2, 1, 0], [0, 2, 4, 6], [6, 0], []]


def test_values_come_back_as_they_were_and_settings_change_one_by_one(run, ana):
    stored = {"text": "nul \0 and 🐝", "big": 2**70, "half": 0.5, "none": None, "deep": [[{"": []}]]}
    code = f"""
        await store.set_item('?#/ ü', {stored!r})
        changed = await store.update(description='new')
        result = await value('?#/ ü'), changed.description, changed.tags
    """
    assert run(ana, code, description="old", tags={"a": "b"}) == [stored, "new", {"a": "b"}]


def test_a_breach_of_a_limit_is_a_400_and_stores_nothing(run, ana):
    code = """
        most = {'k' * 62 + f'{n:02}': 'v' * 256 for n in range(16)}
        await store.set_item('k' * 128, {'v': 'x' * (2**20 - 8)}, tags=most)
        breaches = [
            store.set_item('k' * 129, {}),
            store.set_item('a', {'v': 'x' * 2**20}),
            store.set_item('a', {}, tags=most | {'one': 'more'}),
            store.set_item('a', {}, tags={'k' * 65: 'v'}),
            store.set_item('a', {}, tags={'k': 'v' * 257}),
            store.update(description='d' * 1025),
            store.list_keys(limit=101),
            FoundryStateStore.get_or_create('n' * 129),
            FoundryStateStore.get_or_create('instant', item_ttl_seconds=0),
        ]
        result = [await failure(breach) for breach in breaches], len((await store.list_keys()).keys)
    """
    assert run(ana, code) == [[400] * 9, 1]
