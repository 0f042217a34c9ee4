"""In a forked session, the Azure SDKs' clients share their connections to the platform."""

from innkeep.sandbox.namespaces.network import MAX_CONNECTIONS
from tests.support import said, until

PREAMBLE = """
from azure.ai.agentserver.core.storage import FoundryStateStore
from azure.core.pipeline.transport import AioHttpTransport
from azure.core.rest import HttpRequest
import aiohttp

def connections():
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    return {row[1] for row in rows if int(row[2].partition(":")[2], 16) in (8443, 8444)}

async def count():
    async with await FoundryStateStore.get_or_create("tally") as store:
        item = await store.get_item("n")
        await store.set_item("n", {"n": (n := item.value["n"] + 1 if item else 1)})
        return n

async def token_status(transport, secret):
    asking = HttpRequest("GET", os.environ["IDENTITY_ENDPOINT"], headers={"X-IDENTITY-HEADER": secret})
    return (await transport.send(asking)).status_code
"""


def run(guest, agent, code):
    return said(guest.say(agent, PREAMBLE + code))


def test_new_clients_open_no_new_connection(probe, ana):
    code = "await count(); before = connections(); result = await count(), await count(), connections() <= before"
    assert run(ana, probe, code)["result"] == [2, 3, True]


def test_storage_takes_the_plain_port_and_still_needs_the_credential(probe, ana):
    code = """
url = os.environ["FOUNDRY_PROJECT_ENDPOINT"] + "/storage/history/item_ids"
result = []
async with AioHttpTransport() as transport:
    for secret in (os.environ["IDENTITY_HEADER"], "wrong"):
        asking = HttpRequest("GET", url, headers={"authorization": f"Bearer {secret}"})
        answer = await transport.send(asking)
        result.append((answer.status_code, answer.url.partition("/api")[0], asking.url == url))
"""
    plain = "http://127.0.0.1:8444"
    assert run(ana, probe, code)["result"] == [[200, plain, True], [401, plain, True]]


def test_a_thread_with_a_loop_of_its_own_works_and_nothing_is_left_unclosed(inn, probe, ana):
    reply = run(ana, probe, "result = [await asyncio.to_thread(asyncio.run, count()) for _ in range(2)], await count()")
    assert reply["result"] == [[1, 2], 3]
    inn.make_idle(probe, reply["session"])
    log = until(lambda: "was stopped" in (log := inn.session_log(probe, reply["session"])) and log)
    assert "Unclosed" not in log


def test_a_kept_token_is_not_given_for_a_wrong_secret(probe, ana):
    code = """
async with AioHttpTransport() as transport:
    result = [await token_status(transport, secret) for secret in [os.environ["IDENTITY_HEADER"], "wrong"] * 2]
"""
    assert run(ana, probe, code)["result"] == [200, 401, 200, 401]


def test_a_closed_client_still_fails(probe, ana):
    code = "async with AioHttpTransport() as transport: pass\nawait token_status(transport, 'any')"
    assert run(ana, probe, code)["result"] == "raised ValueError"


def test_an_agents_own_session_is_used_as_given(probe, ana):
    code = """
result = []
async def noting(request, handler):
    result.append(request.url.path)
    return await handler(request)
async with AioHttpTransport(session=aiohttp.ClientSession(middlewares=[noting])) as transport:
    await token_status(transport, "any")
"""
    assert run(ana, probe, code)["result"] == ["/token"]


def test_loops_that_are_closed_by_hand_leave_no_descriptor_open(probe, ana):
    code = """
def count_and_wait():
    loop = asyncio.new_event_loop()
    loop.run_until_complete(count())
    loop.close()
    return len(os.listdir("/proc/self/fd"))
result = [await asyncio.to_thread(count_and_wait) for _ in range(12)]
"""
    open_after = run(ana, probe, code)["result"]
    assert open_after[-1] - open_after[1] < 5


def test_a_burst_leaves_most_of_the_sandboxs_connections_free(probe, ana):
    code = """
async def read():
    async with await FoundryStateStore.get_or_create("tally") as store:
        return (await store.get_item("n")).value["n"]
await count()
result = await asyncio.gather(*(read() for _ in range(300))), len(connections())
"""
    read, connections = run(ana, probe, code)["result"]
    assert read == [1] * 300 and connections < MAX_CONNECTIONS / 4
