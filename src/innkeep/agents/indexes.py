"""How a build reaches package indexes: the few settings that it takes from the server's environment."""

import os
import re
import ssl
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote

import certifi

_PASSED_ON = re.compile(
    r"UV_(DEFAULT_INDEX|INDEX|INDEX_URL|EXTRA_INDEX_URL|FIND_LINKS|INDEX_STRATEGY|INDEX_\w+_(USERNAME|PASSWORD)"
    r"|INSECURE_HOST|HTTP_TIMEOUT|HTTP_RETRIES|OFFLINE|EXCLUDE_NEWER)|(?i:(HTTPS?|ALL|NO)_PROXY)"
)
_FROM_PIP = {
    "PIP_INDEX_URL": "UV_INDEX_URL",
    "PIP_EXTRA_INDEX_URL": "UV_EXTRA_INDEX_URL",
    "PIP_FIND_LINKS": "UV_FIND_LINKS",
    "PIP_TRUSTED_HOST": "UV_INSECURE_HOST",
    "PIP_DEFAULT_TIMEOUT": "UV_HTTP_TIMEOUT",
    "PIP_PROXY": "ALL_PROXY",
}
_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT")
_SYSTEM_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----", re.DOTALL)
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s]+(?=@)")


class Indexes:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self.environment = {ours: environ[pips] for pips, ours in _FROM_PIP.items() if environ.get(pips)}
        if "UV_FIND_LINKS" in self.environment:
            self.environment["UV_FIND_LINKS"] = ",".join(self.environment["UV_FIND_LINKS"].split())
        self.environment |= {name: value for name, value in environ.items() if value and _PASSED_ON.fullmatch(name)}
        self._bundles = [environ[name] for name in _CA_VARIABLES if environ.get(name)]
        self._secrets = sorted(self._find_secrets(), key=len, reverse=True)
        self._locations = [word for value in self.environment.values() for word in re.split(r"[\s,]+", value)]

    def folders(self) -> dict[str, Path]:
        """Indexes and wheelhouses on this machine, which a build sees at the same paths."""
        paths = (unquote(location.removeprefix("file://")) for location in self._locations)
        return {path: Path(path) for path in paths if path.startswith("/") and os.access(path, os.R_OK)}

    def state(self) -> object:
        """Changes when the settings do, or when a wheelhouse gains a file."""
        return sorted(self.environment.items()), [folder.stat().st_mtime_ns for folder in self.folders().values()]

    def names(self, location: str) -> bool:
        return location in self._locations

    def certificates(self) -> bytes:
        """The operator's authorities and the host's.

        Both, because a shell set up as a client points SSL_CERT_FILE at the server's own bundle, which lacks the host's
        private authorities. They are copied so that a build sees nothing else of the folder they are in.
        """
        bundles = [*self._bundles, ssl.get_default_verify_paths().openssl_cafile, *_SYSTEM_BUNDLES, certifi.where()]
        readable = (Path(bundle) for bundle in bundles if os.access(bundle, os.R_OK) and Path(bundle).is_file())
        found = (certificate for bundle in readable for certificate in _CERTIFICATE.findall(bundle.read_bytes()))
        return b"\n".join(dict.fromkeys(found)) + b"\n"

    def redact(self, line: str) -> str:
        for secret in self._secrets:
            line = line.replace(secret, "****")
        return _URL_CREDENTIALS.sub("****", line)

    def _find_secrets(self) -> set[str]:
        secrets = {value for name, value in self.environment.items() if name.endswith("_PASSWORD")}
        for value in self.environment.values():
            for credentials in _URL_CREDENTIALS.findall(value if "://" in value else f"://{value}"):
                user, _, password = credentials.partition(":")
                secrets |= {password or user, unquote(password or user)}
        return secrets - {""}
