import subprocess
import sys
import uuid
import zipfile
from pathlib import Path

from azure.ai.projects import models
from playwright.sync_api import expect

import innkeep
from innkeep.cli import travel_script
from innkeep.cli.demo_travel import STORE
from innkeep.identity.authenticator import LOCAL_CALLER
from tests.support import files_holding, said

EXAMPLES = Path(innkeep.__file__).parent / "examples"
MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"


def memory_store(inn, name, **metadata):
    definition = models.MemoryStoreDefaultDefinition(chat_model="builtin", embedding_model="builtin")
    if name not in [store.name for store in inn.admin.project.beta.memory_stores.list()]:
        inn.admin.project.beta.memory_stores.create(name=name, definition=definition, metadata=metadata)
    return name


def remember(user, store, text):
    user.project.beta.memory_stores.create_memory(store, scope="{{$userId}}", content=text, kind="user_profile")


def sign_in(inn, page, key):
    page.goto(inn.server.connection.origin)
    expect(page.get_by_label("API key or token")).to_be_focused()
    page.keyboard.type(key)
    page.keyboard.press("Enter")


def test_a_link_signs_in_once_and_only_the_servers_machine_makes_one(inn, page, browser):
    link = subprocess.check_output([sys.executable, "-m", "innkeep", "console", "--data", inn.data], text=True).strip()
    page.goto(link)
    expect(page.get_by_text("admin, delegate")).to_be_visible()
    assert link.rpartition("/")[2] not in page.url
    page.get_by_role("button", name="Sign out").click()
    page.goto(link)
    expect(page.get_by_role("alert")).to_contain_text("has been used")
    assert inn.admin.http.post("/console/links").status_code == 403


def test_a_key_has_the_roles_that_it_has_in_the_api(inn, page, probe, ana):
    anas = ana.say(probe, "pass").agent_session_id
    direct = inn.caller(f"direct-{uuid.uuid4().hex[:8]}")
    sign_in(inn, page, direct.key)
    expect(page.get_by_role("navigation", name="Sections").get_by_role("link")).to_have_text(
        ["Agents", "Playground", "Multi-agent turns"]
    )
    for address, told in (
        (f"/agents/{probe}", "No sessions yet."),
        (f"/agents/{probe}/{anas}", "belongs to someone else"),
        ("/users", "needs the admin role"),
        ("/playground", "needs the delegate role"),
    ):
        page.goto(f"{inn.server.connection.origin}/console/#{address}")
        expect(page.get_by_text(told)).to_be_visible()

    subprocess.run([sys.executable, "-m", "innkeep", "keys", "revoke", direct.key, "--data", inn.data], check=True)
    page.get_by_role("link", name="Agents").click()
    expect(page.get_by_role("alert")).to_contain_text("no longer valid")


def test_a_request_that_the_page_did_not_sign_has_no_authority(inn, visit):
    page = visit("/agents")
    assert page.context.cookies() == []
    assert page.context.request.post(f"{inn.url}/users:erase", data={"caller": "app", "user": "ana"}).status == 401
    assert "frame-ancestors 'none'" in page.context.request.get(page.url).headers["content-security-policy"]


def test_a_session_shows_its_owner_files_and_live_log_as_text(inn, visit, probe, ana):
    name = "<b>note.html"
    session = ana.say(probe, f"(home / {name!r}).write_text({MARKUP!r})").agent_session_id
    page = visit(f"/agents/{probe}")
    page.get_by_role("button", name="Build log").click()
    expect(page.get_by_role("dialog")).to_contain_text("Unpacking the code")
    page.keyboard.press("Escape")

    page.get_by_role("row").filter(has_text=ana.name).get_by_role("link").first.press("Enter")
    expect(page.get_by_role("heading", name=session)).to_be_focused()
    expect(page.get_by_role("log")).to_contain_text("POST /responses")
    ana.say(probe, f"print({MARKUP!r})", session=session)
    expect(page.get_by_role("log")).to_contain_text(MARKUP)
    page.get_by_role("button", name=name).press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text(MARKUP)
    assert page.locator("main b, main img, dialog b, dialog img").count() == 0
    page.keyboard.press("Escape")

    page.get_by_role("button", name="Stop").click()
    expect(page.get_by_text("idle", exact=True)).to_be_visible()


def test_a_long_listing_is_fetched_a_page_at_a_time(inn, visit, ana):
    agent = inn.deploy(EXAMPLES / "notebook", "crowded")
    made = [
        ana.project.agents.create_session(agent, {"agent_session_id": f"s-{n}"}).agent_session_id for n in range(27)
    ]
    sessions = visit(f"/agents/{agent}").get_by_role("region", name="Sessions")
    expect(sessions.locator("tbody code")).to_have_text(made[:1:-1])
    sessions.get_by_role("button", name="Next").press("Enter")
    expect(sessions.locator("tbody code")).to_have_text(made[1::-1])


def test_the_playground_keeps_two_users_apart(inn, visit):
    ana, bo = inn.user("ana", of=LOCAL_CALLER), inn.user("bo", of=LOCAL_CALLER)
    agent = inn.deploy(EXAMPLES / "notebook")
    remember(ana, memory_store(inn, "console"), "Keeps bees on the roof")
    page = visit(f"/playground?agent={agent}")
    left, right = page.get_by_role("region", name="User 1"), page.get_by_role("region", name="User 2")
    for pane, user, text in ((left, ana, f"Feed the bees {MARKUP}"), (right, bo, "Buy oat milk")):
        pane.get_by_label("User", exact=True).fill(user.name)
        pane.get_by_label("Message").fill(text)
        pane.get_by_label("Message").press("Enter")
        expect(pane.get_by_role("log")).to_contain_text(f"Notes: {text}.")
        expect(pane.get_by_role("button", name="notes.txt")).to_be_visible()
    expect(left.get_by_role("listitem")).to_have_text(["Keeps bees on the roof"])
    expect(right).not_to_contain_text("bees")
    assert page.locator("main b, main img").count() == 0


def test_the_playground_shows_an_answer_while_it_is_still_being_written(visit, probe):
    pane = visit(f"/playground?agent={probe}").get_by_role("region", name="User 1")
    pane.get_by_label("Message").fill(
        r"exec('async def f():\n yield str(6 * 7)\n await cancelled.wait()\npieces = f()', globals())"
    )
    pane.get_by_role("button", name="Send").click()
    expect(pane.locator("[aria-busy]")).to_have_text("42")


def test_a_users_page_corrects_forgets_exports_and_erases(inn, visit, probe, ana):
    store, marker = memory_store(inn, "console"), uuid.uuid4().hex
    remember(ana, store, "Lives in Porto")
    remember(ana, store, "Plays the oboe")
    user_id = said(ana.say(probe, f"(home / 'word').write_text({marker!r})"))["user"]
    page = visit("/users")
    page.get_by_label("Search").fill(ana.name.upper())
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("link", name=ana.name).click()
    expect(page.get_by_role("region", name="Everything held")).to_contain_text("the user, its agent and admins")

    memories, dialog = page.get_by_role("region", name="Memories"), page.get_by_role("dialog")

    def act(text, action):
        memories.get_by_role("row").filter(has_text=text).get_by_role("button", name=action).click()

    act("Porto", "Correct")
    dialog.get_by_label("What it should say").fill("Lives in Ghent")
    dialog.get_by_role("button", name="Save").click()
    act("Ghent", "History")
    dialog.get_by_role("button", name="Undo the last change").click()
    expect(memories).to_contain_text("Lives in Porto")
    act("oboe", "Forget")
    dialog.get_by_role("button", name="Forget").click()
    expect(memories).not_to_contain_text("oboe")

    with page.expect_download() as download:
        page.get_by_role("button", name="Export").click()
    with zipfile.ZipFile(download.value.path()) as archive:
        assert marker.encode() in [archive.read(name) for name in archive.namelist()]

    page.get_by_role("button", name="Erase").click()
    dialog.get_by_role("textbox").fill(ana.name)
    page.keyboard.press("Enter")
    expect(dialog).to_contain_text("Erasure receipt")
    assert files_holding(inn, marker) == []

    page = visit(f"/audit?user_id={user_id}")
    page.keyboard.press("Escape")
    page.get_by_label("Kind").select_option("erasure")
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.get_by_role("main")).not_to_contain_text(ana.name)


def test_a_multi_agent_turn_is_drawn(inn, visit, ana, monkeypatch):
    monkeypatch.setenv("MODEL", "scripted")
    inn.deploy(EXAMPLES / "travel")
    memory_store(inn, STORE, owner="travel")
    inn.model.script = travel_script.scripted_model
    conversation = ana.openai().conversations.create().id
    turn = ana.say("travel", travel_script.PLAN, conversation=conversation)
    page = visit("/turns")
    page.locator(f"a[href$='{turn.id}']").click()
    expect(page.get_by_role("region", name="Steps").locator("td:nth-child(3)")).to_have_text(
        [
            "travel calls itinerary",
            "itinerary proposes itinerary",
            "itinerary answers travel",
            "travel accepts itinerary as version 1",
        ]
    )
    expect(page.locator("svg.sequence")).to_contain_text("Lisbon")


def test_the_overview_plots_what_has_happened(visit, probe, ana):
    ana.say(probe, "pass")
    page = visit("/overview")
    page.reload()
    for title in ("Live sessions", "Start time", "Turn time"):
        expect(page.get_by_role("img", name=title).locator("circle").first).to_be_attached()
