"""A real registry on loopback, and images made for it from nothing."""

import base64
import gzip
import hashlib
import io
import json
import re
import subprocess
import tarfile
import time
from dataclasses import dataclass
from pathlib import Path

import httpx

from innkeep.sandbox.images.documents import HOST_PLATFORM

USER, PASSWORD = "deployer", "pull-me-7f3a9c"
PASSWORD_HASH = "$2b$04$PC//6THiXQRB/kIwiS1cB.9ltbCyBmSMArbFABlX2pwkEt7SPv9ra"
ARCHITECTURE = HOST_PLATFORM.partition("/")[2]
OCI = "application/vnd.oci.image"
MEDIA_TYPES = {
    "oci": (f"{OCI}.manifest.v1+json", f"{OCI}.config.v1+json", f"{OCI}.layer.v1.tar+gzip"),
    "docker": (
        "application/vnd.docker.distribution.manifest.v2+json",
        "application/vnd.docker.container.image.v1+json",
        "application/vnd.docker.image.rootfs.diff.tar.gzip",
    ),
}


@dataclass
class Link:
    target: str


@dataclass
class Folder:
    mode: int = 0o755


@dataclass
class File:
    content: bytes
    mode: int = 0o644


def layer(entries):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, entry in entries.items():
            entry = File(entry.encode()) if isinstance(entry, str) else entry
            member = tarfile.TarInfo(name)
            match entry:
                case Link(target):
                    member.type, member.linkname = tarfile.SYMTYPE, target
                case Folder(mode):
                    member.type, member.mode = tarfile.DIRTYPE, mode
                case File(content, mode):
                    member.size, member.mode = len(content), mode
            archive.addfile(member, io.BytesIO(entry.content) if member.size else None)
    return buffer.getvalue()


def agent_layer(scratch):
    source = Path(__file__).with_name("agent.c")
    subprocess.run(["gcc", "-static", "-s", "-o", scratch / "agent", source], check=True)
    return layer({"opt/bin/agent": File((scratch / "agent").read_bytes(), 0o755)})


def endless_layer():
    """4 GiB of zeros in 4 MiB, already compressed."""
    (member := tarfile.TarInfo("zeros")).size = 4 << 30
    return compressed(member.tobuf()) + gzip.compress(bytes(1 << 20), mtime=0) * 4096


def compressed(content):
    return content if content.startswith(b"\x1f\x8b") else gzip.compress(content, 1, mtime=0)


def digest_of(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def login(password=PASSWORD):
    return base64.b64encode(f"{USER}:{password}".encode()).decode()


class Registry:
    """It wants a password. `auth_file` holds that, as `skopeo login` would write it."""

    def __init__(self, folder):
        self._folder, self.auth_file = folder, folder / "auth.json"

    def __enter__(self):
        folder, log = self._folder, self._folder / "registry.log"
        (folder / "htpasswd").write_text(f"{USER}:{PASSWORD_HASH}\n")
        settings = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(folder / "storage")}},
            "http": {"addr": "127.0.0.1:0"},
            "auth": {"htpasswd": {"realm": "tests", "path": str(folder / "htpasswd")}},
        }
        (folder / "config.yml").write_text(json.dumps(settings))
        with log.open("w") as output:
            command = ["docker-registry", "serve", folder / "config.yml"]
            self._process = subprocess.Popen(command, stdout=output, stderr=output)
        while not (listening := re.search(r"listening on (127\.0\.0\.1:\d+)", log.read_text())):
            assert self._process.poll() is None, log.read_text()
            time.sleep(0.02)
        self.host = listening[1]
        self._http = httpx.Client(base_url=f"http://{self.host}/v2", auth=(USER, PASSWORD), trust_env=False, timeout=60)
        self.auth_file.write_text(json.dumps({"auths": {self.host: {"auth": login()}}}))
        return self

    def __exit__(self, *_):
        self._http.close()
        self._process.kill()
        self._process.wait()

    def push(self, name, layers, *, architecture=ARCHITECTURE, form="oci", **process):
        """Push REPOSITORY:TAG, and return its descriptor. `process` is Entrypoint, Cmd, Env and WorkingDir."""
        manifest_type, configuration_type, layer_type = MEDIA_TYPES[form]
        platform = {"os": "linux", "architecture": architecture}
        contents = {"type": "layers", "diff_ids": list(map(digest_of, layers))}
        configuration = {**platform, "config": {"Entrypoint": ["/opt/bin/agent"], **process}, "rootfs": contents}
        parts = {
            "config": self._push_blob(name, configuration_type, json.dumps(configuration).encode()),
            "layers": [self._push_blob(name, layer_type, compressed(each)) for each in layers],
        }
        return self._push_manifest(name, manifest_type, parts) | {"platform": platform}

    def push_index(self, name, images):
        return self._push_manifest(name, f"{OCI}.index.v1+json", {"manifests": images})

    def _push_manifest(self, name, media_type, parts):
        content = json.dumps({"schemaVersion": 2, "mediaType": media_type, **parts}).encode()
        path = "/{}/manifests/{}".format(*name.split(":"))
        self._http.put(path, content=content, headers={"content-type": media_type}).raise_for_status()
        return {"mediaType": media_type, "digest": digest_of(content), "size": len(content)}

    def _push_blob(self, name, media_type, content):
        upload = self._http.post(f"/{name.partition(':')[0]}/blobs/uploads/").raise_for_status().headers["location"]
        self._http.put(f"{upload}&digest={digest_of(content)}", content=content).raise_for_status()
        return {"mediaType": media_type, "digest": digest_of(content), "size": len(content)}
