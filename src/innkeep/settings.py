"""Everything an operator can set. Each field is a flag of `innkeep serve` and an INNKEEP_* variable."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

DEFAULT_DATA = Path(".innkeep")
PROJECT_PATH = "/api/projects/default"
SERVER_FILE = "server.json"  # in the data folder, while a server runs: its endpoint and local keys
MEBIBYTE = 1 << 20
DAY = 86_400
_NEVER_HOLD_COMMAS = ("hostname", "oidc_issuer", "oidc_audience", "egress_private_hosts", "insecure_registry")


def is_secure_url(url: str) -> bool:
    """Whether nobody on the network can alter what is fetched from it."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    is_local = parts.scheme == "http" and parts.hostname in ("localhost", "127.0.0.1", "::1")
    return bool(parts.hostname) and (parts.scheme == "https" or is_local) and url.isprintable() and "#" not in url


@dataclass(frozen=True, kw_only=True)
class Settings:
    data: Path = DEFAULT_DATA
    """The folder that holds everything the server stores."""
    database: str | None = field(default=None, repr=False)
    """A PostgreSQL URL, in place of the embedded database. Set it as INNKEEP_DATABASE if it holds a password."""
    host: str = "127.0.0.1"
    """The address to listen on."""
    port: int = 8443
    """The port to listen on; 0 picks a free one."""
    hostname: tuple[str, ...] = ()
    """Names that clients use for this server, besides localhost. The generated certificate covers them."""
    tls_certificate: Path | None = None
    """A PEM certificate chain to serve in place of the generated one."""
    tls_key: Path | None = None
    """The private key of that certificate."""
    peer_host: str | None = None
    """With PostgreSQL: the address at which other servers reach this one. Unset: worked out from --host."""
    peer_port: int = 0
    """With PostgreSQL: the port on which it listens for them; 0 picks a free one."""

    oidc_issuer: tuple[str, ...] = ()
    """Accept bearer tokens whose `iss` claim is this URL."""
    oidc_audience: tuple[str, ...] = ()
    """What a token's `aud` claim must hold. The stock SDKs ask for https://ai.azure.com."""
    oidc_jwks_url: str | None = None
    """Where the issuers' keys are published. Unset: where each one's discovery document says."""
    oidc_role: tuple[Literal["invoke", "delegate", "admin"], ...] = ()
    """A role for every principal that `innkeep principals add` has not mapped. Unset: they are refused."""
    oidc_refresh: float = 300
    """Seconds after which an issuer's keys are fetched again, so that a withdrawn key stops working."""

    model_url: str | None = None
    """The base URL of an OpenAI-compatible upstream, such as http://localhost:11434/v1."""
    model_key: str | None = field(default=None, repr=False)
    """The upstream's key. Set it as INNKEEP_MODEL_KEY, since other users can read a command line."""
    model_timeout: float = 300
    """Seconds for which the upstream may stay silent."""
    embedder: Path | None = None
    """A folder holding the built-in embedder's files. Unset: they are downloaded once from the model hub."""
    memory_cache_mb: int = 512
    """Mebibytes of search indexes kept in memory; the least recently used go first."""

    build_cache: Path | None = None
    """A folder for downloaded packages, which servers may share. Unset: inside the data folder."""
    sandbox: Literal["namespaces", "vm", "kubernetes"] = "namespaces"
    """What runs sessions: Linux namespaces or virtual machines on this machine, or pods."""
    session_start: Literal["fork", "cold"] = "fork"
    """Fork sessions from a template where that is safe, or always start a new process."""
    start_timeout: float = 120
    """Seconds within which an agent must report that it is ready."""
    turn_timeout: float = 3600
    """Seconds that a foreground turn may take."""
    background_timeout: float = DAY
    """Seconds that a background turn may take."""
    max_sandboxes: int | None = None
    """Sandboxes that run at once; the least recently used idle one gives way. Unset: one per 96 MiB (pods: 4 MiB)."""
    subject_sandboxes: int | None = None
    """Sandboxes that one user runs at once. Unset: half of --max-sandboxes."""
    sandbox_wait: float = 10
    """Seconds that a turn waits for room when every sandbox is busy, before it gets 429."""
    concurrent_starts: int | None = None
    """Sandboxes that start at once. Unset: two for each CPU, or 64 pods."""
    template_idle_timeout: float = 4 * 3600
    """Seconds that a version's template is kept with no session running."""
    subject_sessions: int = 200_000
    """Stored sessions of one user."""
    subject_disk_mb: int | None = None
    """Mebibytes of one user's files, logs, history, state and memory. Unset: 20 GiB, or half of a smaller disk."""
    call_timeout: float = 600
    """Seconds that an agent may take to answer another agent's call."""
    call_depth: int = 5
    """Calls in a row, where each callee calls the next agent."""
    call_fan_out: int = 16
    """Calls that one turn may have running at once."""
    calls_per_turn: int = 500
    """Calls that one turn of a client may lead to, at all depths together."""
    session_processes: int = 256
    """Processes and threads in one sandbox."""
    session_disk_mb: int = 2048
    """Mebibytes of files in one session."""
    session_log_mb: int = 8
    """Mebibytes of log kept for one session; older lines go first."""
    upload_mb: int = 50
    """Mebibytes in one uploaded file."""
    egress_private_hosts: tuple[str, ...] = ()
    """Hosts in a version's egress_hosts that may resolve to loopback, private or link-local addresses."""

    registry_auth_file: Path | None = None
    """Logins for container registries, as `skopeo login --authfile` writes them. It is read at each pull."""
    insecure_registry: tuple[str, ...] = ()
    """A registry, as HOST or HOST:PORT, that may be reached without verified TLS. One on loopback always may."""
    image_mb: int = 16_384
    """Mebibytes in one container image, unpacked."""

    kubernetes_image: str | None = None
    """With --sandbox kubernetes: the server's own image, in which code versions are built and run."""
    kubernetes_namespace: str = "innkeep-sessions"
    """The namespace for sessions' pods and claims."""
    kubernetes_runtime_class: str | None = None
    """The RuntimeClass of those pods, such as one for gVisor or Kata. Unset: the node's default."""
    kubernetes_storage_class: str | None = None
    """The StorageClass of those claims. Unset: the cluster's default."""
    kubernetes_config: Path | None = None
    """A kubeconfig file. Unset: the service account of the server's pod."""
    kubernetes_address: str | None = None
    """The IP address at which pods call this server. Unset: the one that it reaches Kubernetes from."""
    kubernetes_port: int = 8445
    """The port on which it listens for them; 0 picks a free one."""

    session_retention_days: float = 30
    """Days after its last use that a session and its files are deleted."""
    history_retention_days: float | None = None
    """Days after its last use that a conversation, or a response outside one, is deleted. Unset: never."""
    audit_retention_days: float = 90
    """Days for which audit events and erasure receipts are kept."""
    sweep_interval: float = 60
    """Seconds between passes that delete what has expired."""
    drain_timeout: int = 20
    """Seconds that running requests and background turns get to finish after SIGTERM."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """How much the server logs."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name in _NEVER_HOLD_COMMAS and "," in "".join(value):
                raise ValueError(
                    f"--{name.replace('_', '-')} holds a comma. Repeat the flag; in a variable, use spaces."
                )
            if type(value) in (int, float) and not name.endswith("port") and not value > 0:
                raise ValueError(f"--{name.replace('_', '-')} must be above 0, not {value}.")
            if name.endswith("port") and not 0 <= value <= 65_535:
                raise ValueError(f"--{name.replace('_', '-')} must be from 0 to 65535, not {value}.")
        if self.sandbox == "kubernetes" and not self.kubernetes_image:
            raise ValueError("--sandbox kubernetes needs --kubernetes-image: the image made from deploy/Containerfile.")
        if (self.tls_certificate is None) != (self.tls_key is None):
            raise ValueError("--tls-certificate and --tls-key go together: give both, or neither.")
        self._check_oidc()
        if self.model_url and not self.model_url.startswith(("http://", "https://")):
            raise ValueError("--model-url must start with http:// or https://.")

    def _check_oidc(self) -> None:
        if self.oidc_issuer and not (self.oidc_audience and all(self.oidc_audience)):
            raise ValueError("--oidc-issuer needs --oidc-audience, or tokens meant for any other service would pass.")
        if not self.oidc_issuer and (self.oidc_audience or self.oidc_jwks_url or self.oidc_role):
            raise ValueError("--oidc-audience, --oidc-jwks-url and --oidc-role need --oidc-issuer.")
        for url in (*self.oidc_issuer, *filter(None, [self.oidc_jwks_url])):
            if not is_secure_url(url):
                raise ValueError(f"--oidc-issuer and --oidc-jwks-url take https URLs, not {url!r}.")
