"""Takes an agent's folder to an active version."""

import hashlib
import json
import tempfile
import time
from collections.abc import Callable

from innkeep.agents.manifest import Manifest
from innkeep.client.api import Client, Json, route
from innkeep.client.connection import ClientError
from innkeep.client.packing import pack

_POLL_SECONDS = 0.2


def _ignore(_: str) -> None:
    pass


def deploy(
    client: Client,
    manifest: Manifest,
    *,
    on_note: Callable[[str], None] = _ignore,
    on_progress: Callable[[str], None] = _ignore,
) -> Json:
    """Upload the agent and return its version once that is active. The build's log goes to `on_progress`."""
    for note in manifest.notes:
        on_note(note)
    version = _upload(client, manifest, on_note, on_progress)
    path = route("/agents/{}/versions/{}", manifest.name, version["version"])
    lines_shown = 0
    if version["status"] == "active":
        on_progress("Nothing has changed")
    while version["status"] == "creating":
        time.sleep(_POLL_SECONDS)
        version = client.call("GET", path)
        *lines, _unfinished = client.request("GET", f"{path}/build_log").text.split("\n")
        for line in lines[lines_shown:]:
            on_progress(line)
        lines_shown = len(lines)
    if version["status"] != "active":
        error = version.get("error") or {}
        message = f"Version {version['version']} of {manifest.name} failed. {error.get('message', '')}"
        raise ClientError(message, code=error.get("code"))
    return version


def _upload(
    client: Client, manifest: Manifest, on_note: Callable[[str], None], on_progress: Callable[[str], None]
) -> Json:
    path = route("/agents/{}/versions", manifest.name)
    if manifest.image:
        return client.call("POST", path, json=manifest.request)
    with tempfile.TemporaryFile() as code:
        count = pack(manifest, code, on_note)
        on_progress(f"Uploading {manifest.name}: {count} file{'s' * (count != 1)}, {code.tell() / 1000:,.1f} kB")
        code.seek(0)
        digest = hashlib.file_digest(code, "sha256").hexdigest()
        parts = {
            "metadata": (None, json.dumps(manifest.request), "application/json"),
            "code": ("code.zip", code, "application/zip"),
        }
        return client.call("POST", path, files=parts, headers={"x-ms-code-zip-sha256": digest})
