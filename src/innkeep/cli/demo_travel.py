"""`innkeep demo-travel`. What it says that an agent saw is read from that agent's own sandbox."""

import json
import os
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import innkeep
from innkeep.agents.manifest import read_manifests
from innkeep.cli import travel_script as script
from innkeep.cli.deploy import deploy_with_progress
from innkeep.cli.lifetime import treat_termination_as_interrupt
from innkeep.cli.showing import heading, line, verdict, without_server_settings
from innkeep.client import Client, ClientError, LocalServer, turns
from innkeep.client.api import Json, session_route
from innkeep.settings import DAY
from innkeep.testing.model import ScriptedModel

EXAMPLE = Path(innkeep.__file__).parent / "examples/travel"
AGENT = "travel"
SPECIALISTS = ("itinerary", "payment")
STORE = "travel-preferences"


def demo_travel(
    *,
    model: str | None = None,
    model_url: Annotated[str | None, Parameter(env_var="INNKEEP_MODEL_URL")] = None,
    data: Path | None = None,
) -> None:
    """Run a travel agent with two specialists, and show what each of them saw. Needs no account and no model.

    Parameters
    ----------
    model
        The name of a real model, in place of the scripted one. Its key, if any, is INNKEEP_MODEL_KEY.
    model_url
        The base URL of that model's OpenAI-compatible server.
    data
        Keep the server's data in this folder. Default: a temporary one.
    """
    if model and not model_url:
        raise ClientError("A real model needs its server too. Give --model-url, or set INNKEEP_MODEL_URL.")
    treat_termination_as_interrupt()
    manifests = read_manifests(EXAMPLE, {"MODEL": model or "scripted"})
    with ExitStack() as stack:
        folder = data or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="innkeep-demo-")))
        if model and model_url:
            upstream = {name: value for name, value in os.environ.items() if name == "INNKEEP_MODEL_KEY"}
            upstream["INNKEEP_MODEL_URL"] = model_url
        else:
            upstream = {"INNKEEP_MODEL_URL": stack.enter_context(ScriptedModel(script.scripted_model)).url}
        heading(
            f"1. Start a server, and deploy three agents with {model or 'a scripted model (--model names a real one)'}"
        )
        line(str(EXAMPLE))
        server = stack.enter_context(LocalServer(folder, environment=without_server_settings() | upstream))
        client = stack.enter_context(Client(server.connection))
        for manifest in manifests:
            deploy_with_progress(client, manifest, show_log=False)
        _create_store(client)
        # A kept folder has the travellers of earlier runs.
        run = f"-{int(time.time())}" if any(client.items("/calls")) else ""
        _tell_the_story(_Traveller(client, "ana", run), _Traveller(client, "ben", run))


def _create_store(admin: Client) -> None:
    if STORE not in [store["name"] for store in admin.items("/memory_stores")]:
        models = {"kind": "default", "chat_model": "builtin", "embedding_model": "builtin"}
        definition = {**models, "options": {"default_ttl_seconds": 30 * DAY}}
        admin.call(
            "POST", "/memory_stores", json={"name": STORE, "definition": definition, "metadata": {"owner": AGENT}}
        )


class _Traveller:
    def __init__(self, application: Client, name: str, run: str) -> None:
        self.name, self.client = name, application.as_user(name + run)
        self.conversation = turns.new_conversation(self.client, AGENT)
        self.seen: dict[str, list[Json]] = {agent: [] for agent in (AGENT, *SPECIALISTS)}

    def tell(self, message: str) -> None:
        line(f"{self.name:>13}: {message}", "cyan")
        response = turns.require_completed(turns.respond(self.client, AGENT, message, conversation=self.conversation))
        calls = self.client.items("/calls", root_turn_id=response["id"], order="asc")
        sessions = {call["callee_agent"]: call["callee_session_id"] for call in calls}
        for agent, session in {AGENT: response["agent_session_id"], **sessions}.items():
            self._show_new_notes(agent, session)
        line(f"{AGENT:>13}: {turns.output_text(response)}")

    def show_memories(self) -> str:
        found = self.client.call("POST", f"/memory_stores/{STORE}/items:list", json={"scope": "{{$userId}}"})["data"]
        for memory in found:
            days = round((memory["expires_at"] - time.time()) / DAY)
            line(f"{'memory':>13}: {memory['content']} (version {memory['version']}, for {days} days)", "magenta")
        if not found:
            line(f"{'memory':>13}: nothing", "magenta")
        return json.dumps(found)

    def show_workflow(self) -> str | None:
        for workflow in self.client.items("/workflows"):
            for name, value in self.client.call("GET", f"/workflows/{workflow['id']}")["values"].items():
                if accepted := value["accepted"]:
                    story = f"proposed by {accepted['author']}, accepted by {value['writer']}"
                    evidence = json.dumps(accepted["evidence"])
                    line(f"{'workflow':>13}: {name} version {value['version']}, {story}, on {evidence}", "green")
            return str(workflow["id"])
        return None

    def _show_new_notes(self, agent: str, session: str) -> None:
        path = f"{session_route(agent, session)}/files/content"
        lines = self.client.request("GET", path, params={"path": "received.jsonl"}).content.splitlines()
        for note in map(json.loads, lines[len(self.seen[agent]) :]):
            self.seen[agent].append(note)
            if "request" in note:
                line(f"{agent + ' saw':>13}: {note['request']['input']}", "yellow")
            if note.get("history"):
                line(f"{agent + ' saw':>13}: the history {json.dumps(note['history'])}", "yellow")
            if "refused" in note:
                line(f"{agent:>13}: tried to accept its own proposal. {note['refused']}", "dim")


def _tell_the_story(ana: _Traveller, ben: _Traveller) -> None:
    heading("2. A preference is remembered for a time, and corrected")
    for message in (script.REMEMBER, script.CORRECT):
        ana.tell(message)
        ana.show_memories()

    heading("3. Each specialist gets only what it needs, and only the orchestrator writes")
    ana.tell(script.PLAN)
    ana.tell(script.PAY)
    workflow = ana.show_workflow()
    remembered = ana.show_memories()

    heading("4. A second traveller")
    ben.tell(script.PLAN_ANOTHER)
    bens = ben.show_memories() + json.dumps(ben.seen)

    heading("5. The preference is forgotten")
    ana.tell(script.FORGET)
    ana.show_memories()
    ana.tell(script.PLAN_AGAIN)

    heading("6. What did not cross")
    specialists = json.dumps([ana.seen[agent] for agent in SPECIALISTS])
    _require_absent("The card in memory", remembered, script.CARD, script.CARD.replace(" ", ""))
    _require_absent("The card at a specialist", specialists, script.CARD, script.CARD.replace(" ", ""))
    _require_absent("Ana's secret at a specialist", specialists, script.PRIVATE)
    _require_absent("Anything of Ana's for Ben", bens, script.PRIVATE, script.CARD, "Lisbon", "trains")
    if workflow:
        try:
            ben.client.call("GET", f"/workflows/{workflow}")
        except ClientError as error:
            verdict("Ben reads Ana's workflow", f"refused, {error.status}", as_expected=error.status == 404)
        else:
            verdict("Ben reads Ana's workflow", "allowed", as_expected=False)


def _require_absent(what: str, text: str, *traces: str) -> None:
    found = any(trace in text for trace in traces)
    verdict(what, "FOUND" if found else "none", as_expected=not found)
