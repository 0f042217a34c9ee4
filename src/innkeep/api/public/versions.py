from dataclasses import replace
from typing import Annotated

from fastapi import Query, Response
from fastapi.responses import FileResponse, PlainTextResponse
from starlette.datastructures import UploadFile

from innkeep.agents import registry, versions
from innkeep.agents.archive import MAX_ZIP_BYTES
from innkeep.agents.definition import VersionRequest
from innkeep.agents.deployer import add_version
from innkeep.agents.versions import Version
from innkeep.api.auditing import event_of
from innkeep.api.routing import ADMIN_ONLY, Call, JsonResponse, Router
from innkeep.audit import Kind
from innkeep.db import Connection
from innkeep.db.paging import Page, Paging
from innkeep.errors import Conflict, Invalid
from innkeep.settings import MEBIBYTE
from innkeep.wire import Json, parse_json, validated

router = Router("Versions", "/agents/{agent}")

SHA256_HEADER = "x-ms-code-zip-sha256"


class VersionListing(Paging):
    include_drafts: bool = False


async def deploy(call: Call, agent: str | None, *, must_be_new: bool = False) -> Version:
    version = await _deploy(call, agent, must_be_new)
    call.actor.reached(None, version.id, version.agent_name)
    if declared := [
        name
        for name in ("session_sharing", "shared_state")
        if version.metadata.get(name, "private") not in ("", "private")
    ]:
        event = event_of(call, Kind.SHARING, f"the version declares {' and '.join(declared)}")
        await call.services.audit.add(replace(event, agent=version.agent_name, resource=version.id))
    return version


async def _deploy(call: Call, agent: str | None, must_be_new: bool) -> Version:
    if not call.headers.get("content-type", "").lower().startswith("multipart/"):
        envelope = await call.json()
        request = validated(VersionRequest, envelope)
        if request.definition.kind == "prompt":
            return await call.database.write(add_version, _name(agent, envelope), request, must_be_new=must_be_new)
        return await call.services.deployer.deploy(_name(agent, envelope), request, None, must_be_new=must_be_new)
    call.body_limit = MAX_ZIP_BYTES + MEBIBYTE
    async with call.form(max_files=2, max_fields=4) as form:
        metadata, code = form.get("metadata"), form.get("code")
        if metadata is None or not isinstance(code, UploadFile):
            raise Invalid("Send two parts: `metadata`, the definition as JSON, and `code`, the zip as a file.")
        text = metadata if isinstance(metadata, str) else await metadata.read(MEBIBYTE)
        envelope = parse_json(text, "The part `metadata`")
        request, sha256 = validated(VersionRequest, envelope), call.headers.get(SHA256_HEADER)
        name = _name(agent, envelope)
        return await call.services.deployer.deploy(name, request, code.file, sha256=sha256, must_be_new=must_be_new)


def _name(agent: str | None, envelope: Json) -> str:
    return agent or str(envelope.get("name") or "")


@router.post("/versions", dependencies=ADMIN_ONLY)
async def create_version(call: Call, agent: str) -> Response:
    """`{definition, metadata?, description?}` as JSON or, for code, as the part `metadata` beside the zip `code`.

    The first version makes the agent.
    """
    return JsonResponse((await deploy(call, agent)).to_wire(with_secrets=True))


@router.get("/versions")
async def list_versions(call: Call, agent: str, listing: Annotated[VersionListing, Query()]) -> Response:
    def read(db: Connection) -> Page[Version]:
        return versions.page(db, registry.get(db, agent).id, listing, include_drafts=listing.include_drafts)

    page = await call.database.read(read)
    return JsonResponse(page.to_wire(lambda version: version.to_wire(with_secrets=call.actor.oversees)))


@router.get("/versions/{version}")
async def get_version(call: Call, agent: str, version: str) -> Response:
    """Only an admin is shown the environment variables."""
    found = await call.database.read(versions.get, agent, version)
    return JsonResponse(found.to_wire(with_secrets=call.actor.oversees))


@router.delete("/versions/{version}", dependencies=ADMIN_ONLY)
async def delete_version(call: Call, agent: str, version: str, force: bool = False) -> Response:
    """Its sessions and their files go too."""
    await call.services.retirement.delete(agent, version, force=force)
    return JsonResponse({"object": "agent.version.deleted", "name": agent, "version": version, "deleted": True})


@router.get("/versions/{version}/build_log", dependencies=ADMIN_ONLY)
async def get_build_log(call: Call, agent: str, version: str) -> Response:
    """What the build has printed so far."""
    found = await call.database.read(versions.get, agent, version)
    return PlainTextResponse(await call.services.deployer.build_log(found.id))


@router.get("/code:download", dependencies=ADMIN_ONLY)
async def download_code(call: Call, agent: str, agent_version: str | None = None) -> Response:
    def read(db: Connection) -> Version | None:
        return (
            versions.get(db, agent, agent_version) if agent_version else versions.latest(db, registry.get(db, agent).id)
        )

    version = await call.database.read(read)
    assert version, "an agent goes with its last version"
    if not (code := version.definition.get("code_configuration")):
        raise Conflict(f"Version {version.number} of {agent} was not made from code.", code="AgentNotCodeBased")
    headers = {
        "x-ms-agent-version": version.number,
        SHA256_HEADER: code["content_hash"],
    }
    return FileResponse(
        await call.services.deployer.code_zip(version.id), headers=headers, media_type="application/zip"
    )
