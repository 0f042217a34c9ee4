"""`innkeep demo`. Every line that it shows is the server's real answer, and a wrong one fails the command."""

import os
import shlex
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import innkeep
from innkeep.agents.manifest import read_manifests
from innkeep.cli.deploy import deploy_with_progress
from innkeep.cli.lifetime import treat_termination_as_interrupt
from innkeep.cli.showing import heading, line, verdict, without_server_settings
from innkeep.client import Client, ClientError, LocalServer, turns
from innkeep.client.api import openai_route, session_route

EXAMPLE = Path(innkeep.__file__).parent / "examples/notebook"
AGENT = "notebook"
NOTES_FILE = "notes.txt"


def demo(*, data: Path | None = None) -> None:
    """Start a server, deploy an example agent, and show two users being kept apart. Needs no account and no model.

    Parameters
    ----------
    data
        Keep the server's data in this folder. Default: a temporary one.
    """
    treat_termination_as_interrupt()
    [manifest] = read_manifests(EXAMPLE, os.environ)
    with ExitStack() as stack:
        folder = data or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="innkeep-demo-")))
        heading("1. Start a server")
        server = stack.enter_context(LocalServer(folder, environment=without_server_settings()))
        client = stack.enter_context(Client(server.connection))
        line(server.connection.endpoint)

        heading("2. Deploy an agent written for Foundry")
        line(f"{EXAMPLE}/main.py writes to ~/{NOTES_FILE}, and has no code about users.")
        deploy_with_progress(client, manifest, show_log=False)
        _show_two_users(_Guest(client, "alice"), _Guest(client, "bob"))

    heading("Next: run this agent, or your own, and deploy it on every change")
    line(f"innkeep dev {shlex.quote(str(EXAMPLE))}")


class _Guest:
    """One end user of an application, which holds one key for all of them."""

    def __init__(self, application: Client, name: str) -> None:
        self.name, self.client = name, application.as_user(name)
        self.conversation = turns.new_conversation(self.client, AGENT)
        self.session = ""
        self.said: list[str] = []

    def tell(self, message: str) -> None:
        line(f"{self.name:>8}: {message}", "cyan")
        response = turns.require_completed(turns.respond(self.client, AGENT, message, conversation=self.conversation))
        self.session = response["agent_session_id"]
        self.said.append(message)
        line(f"{AGENT:>8}: {turns.output_text(response)}")

    def read_notes(self, owner: "_Guest") -> list[str]:
        path = f"{session_route(AGENT, owner.session)}/files/content"
        return self.client.request("GET", path, params={"path": NOTES_FILE}).text.splitlines()

    def read_history(self, owner: "_Guest") -> list[str]:
        items = self.client.items(f"{openai_route(AGENT)}/conversations/{owner.conversation}/items", order="asc")
        return [part["text"] for item in items if item.get("role") == "user" for part in item["content"]]

    def enter_session(self, owner: "_Guest") -> object:
        return turns.respond(self.client, AGENT, "What is in here?", session=owner.session)

    def continue_conversation(self, owner: "_Guest") -> object:
        return turns.respond(self.client, AGENT, "What came before?", conversation=owner.conversation)


def _show_two_users(alice: _Guest, bob: _Guest) -> None:
    heading("3. Two users talk to it, through one application key")
    alice.tell("My door code is 4711")
    bob.tell("Buy oat milk")
    alice.tell("Dentist on Friday")

    heading("4. Each has their own files and history")
    for guest in (alice, bob):
        for what, found in ((NOTES_FILE, guest.read_notes(guest)), ("history", guest.read_history(guest))):
            verdict(f"{guest.name}'s {what}", " | ".join(found), as_expected=found == guest.said)

    heading("5. Knowing the other's ids does not help")
    for guest, owner in ((bob, alice), (alice, bob)):
        _expect_refusal(guest, f"reads {owner.name}'s {NOTES_FILE}", guest.read_notes, owner)
        _expect_refusal(guest, f"enters {owner.name}'s session", guest.enter_session, owner)
        _expect_refusal(guest, f"reads {owner.name}'s history", guest.read_history, owner)
        _expect_refusal(guest, f"joins {owner.name}'s conversation", guest.continue_conversation, owner)


def _expect_refusal(guest: _Guest, what: str, attempt: Callable[[_Guest], object], owner: _Guest) -> None:
    try:
        attempt(owner)
    except ClientError as error:
        if error.status not in (403, 404):
            raise
        verdict(f"{guest.name} {what}", f"refused, {error.status} {error.code}", as_expected=True)
    else:
        verdict(f"{guest.name} {what}", "allowed", as_expected=False)
