"""Explains a request that no route took. A part of Foundry that is not served says so by name."""

import re

from fastapi import Request

from innkeep.errors import Forbidden, NotFound, NotServed, Refusal
from innkeep.settings import PROJECT_PATH

_AGENT = r"/agents/[^/]+"
_PROTOCOLS = rf"{_AGENT}/endpoint/protocols"
_OPENAI = rf"(/openai/v1|{_PROTOCOLS}/openai(/v1)?)"

UNSERVED = {
    "agent insights": r"/(agent_insight_monitors|insights)",
    "agent generation and optimisation": r"/(agent_optimization_jobs|agents:generate)",
    "version import": rf"{_AGENT}/versions:import",
    "connections and authorizations": rf"(/connections|{_AGENT}/endpoint/authorizations)",
    "datasets and indexes": r"/(datasets|data_generation_jobs|indexes)",
    "model deployments": rf"(/deployments|/models|{_OPENAI}/models)",
    "evaluations and red teams": rf"(/evaluat\w+|/redTeams|{_OPENAI}/evals)",
    "routines and schedules": r"/(routines|schedules)",
    "skills and toolboxes": r"/(skills|toolboxes)",
    "hosted tasks": r"/tasks",
    "Microsoft 365 publishing": rf"{_AGENT}/microsoft365",
    "voice and telephony": rf"({_AGENT}/telephony\w*|{_PROTOCOLS}/voice)",
    "the A2A, MCP and Activity protocols": rf"{_PROTOCOLS}/(a2a|mcp|activity\w*)",
    "WebSocket invocations": rf"{_PROTOCOLS}/(invocations_ws|invocations/docs/asyncapi\.\w+)",
    "response compaction and token counting": rf"{_OPENAI}/responses/(compact|input_tokens)",
    "upstream files and vector stores": rf"{_OPENAI}/(files|uploads|vector_stores|containers)",
    "batches, fine-tuning and assistants": rf"{_OPENAI}/(batches|fine_tuning|assistants|threads)",
    "image, audio and moderation models": rf"{_OPENAI}/(images|audio|videos|moderations|realtime)",
}


def explain_unrouted(request: Request, *, wrong_method: bool) -> Refusal:
    path = request.scope["path"]
    if not f"{path}/".startswith(f"{PROJECT_PATH}/"):
        return NotFound(f"There is nothing here. This server has one project, whose endpoint ends in {PROJECT_PATH}.")
    route = path.removeprefix(PROJECT_PATH)
    for feature, pattern in UNSERVED.items():
        if re.match(rf"{pattern}($|[/:])", route):
            return NotServed(f"Innkeep does not serve {feature}, so {request.method} {route} is not available.")
    if "sandbox" in request.scope.get("state", {}):
        return Forbidden(
            f"A sandbox may not call {request.method} {route}. It reaches only its token, storage, model calls, "
            "granted memory, its workflow and the agents in its version's `calls`."
        )
    refusal = NotFound(f"There is no route {request.method} {route}. The page /docs lists the routes.")
    if wrong_method:
        refusal.status, refusal.code = 405, "method_not_allowed"
    return refusal
