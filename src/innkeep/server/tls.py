"""The installation's own certificate authority, and the certificates that the server presents."""

import ipaddress
import secrets
import ssl
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import certifi
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID
from sqlalchemy import select

from innkeep.db import Connection, Database
from innkeep.db.tables.installation import installation
from innkeep.files import replace_file
from innkeep.settings import Settings

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
AUTHORITY_LIFE = timedelta(days=3650)
CERTIFICATE_LIFE = timedelta(days=820)  # macOS refuses a longer one
_PEM = serialization.Encoding.PEM
_AUTHORITY_ROW = "certificate_authority"


@dataclass(frozen=True)
class Tls:
    public: ssl.SSLContext
    platform: ssl.SSLContext
    """For sandboxes, which call the platform `localhost` whatever certificate the operator supplies."""
    own_ca: Path
    all_cas: Path


@dataclass(frozen=True)
class _Authority:
    key: ec.EllipticCurvePrivateKey
    certificate: x509.Certificate


def prepare(settings: Settings, database: Database) -> Tls:
    listening = () if settings.host in ("0.0.0.0", "::") else (settings.host,)
    names = list(dict.fromkeys((*LOOPBACK_NAMES, *listening, *settings.hostname)))
    authority = database.write_now(_authority_covering, names)
    own = authority.certificate.public_bytes(_PEM)
    public = platform = _context_for(authority, names, settings.data)
    supplied = b""
    if settings.tls_certificate:
        public = _context(settings.tls_certificate, settings.tls_key)
        chain = x509.load_pem_x509_certificates(settings.tls_certificate.read_bytes())
        supplied = b"".join(certificate.public_bytes(_PEM) for certificate in chain)
    own_ca, all_cas = settings.data / "ca-only.pem", settings.data / "ca.pem"
    replace_file(own_ca, own, mode=0o644)
    replace_file(all_cas, own + supplied + Path(certifi.where()).read_bytes(), mode=0o644)
    return Tls(public, platform, own_ca, all_cas)


def _authority_covering(db: Connection, names: list[str]) -> _Authority:
    """The stored authority. It is signed anew, with the same key, when it must cover a new name or nears its end."""
    wanted = [_constraint(name) for name in names]
    stored = db.scalar(select(installation.c.value).filter_by(name=_AUTHORITY_ROW))
    if stored is None:
        key = ec.generate_private_key(ec.SECP256R1())
        subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"Innkeep CA {secrets.token_hex(4)}")])
    else:
        loaded, old = (
            serialization.load_pem_private_key(stored.encode(), None),
            x509.load_pem_x509_certificate(stored.encode()),
        )
        assert isinstance(loaded, ec.EllipticCurvePrivateKey)
        key, subject = loaded, old.subject
        covered = old.extensions.get_extension_for_class(x509.NameConstraints).value.permitted_subtrees or []
        if set(wanted) <= set(covered) and old.not_valid_after_utc > datetime.now(UTC) + CERTIFICATE_LIFE:
            return _Authority(key, old)
        wanted = list(dict.fromkeys([*covered, *wanted]))
    certificate = (
        _builder(subject, subject, key, AUTHORITY_LIFE)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_key_usage(signs_certificates=True), critical=True)
        .add_extension(x509.NameConstraints(permitted_subtrees=wanted, excluded_subtrees=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    db.execute(installation.delete().filter_by(name=_AUTHORITY_ROW))
    db.execute(installation.insert().values(name=_AUTHORITY_ROW, value=_bundle(key, certificate).decode()))
    return _Authority(key, certificate)


def _context_for(authority: _Authority, names: Iterable[str], scratch: Path) -> ssl.SSLContext:
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "localhost")])
    certificate = (
        _builder(subject, authority.certificate.subject, key, CERTIFICATE_LIFE)
        .add_extension(x509.SubjectAlternativeName(map(_general_name, names)), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(_key_usage(signs_certificates=False), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.key.public_key()), critical=False)
        .sign(authority.key, hashes.SHA256())
    )
    # The ssl module loads keys only from files.
    with tempfile.NamedTemporaryFile(dir=scratch, buffering=0) as file:
        file.write(_bundle(key, certificate))
        return _context(Path(file.name), None)


def _context(certificate: Path, key: Path | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    try:
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise OSError(f"{certificate} and {key} are not a PEM certificate and its unencrypted key: {error}") from None
    return context


def _builder(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, life: timedelta
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(
        issuer, subject, key.public_key(), x509.random_serial_number(), now - timedelta(days=1), now + life
    )
    return builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)


def _key_usage(*, signs_certificates: bool) -> x509.KeyUsage:
    unused = (
        "content_commitment",
        "key_encipherment",
        "data_encipherment",
        "key_agreement",
        "encipher_only",
        "decipher_only",
    )
    return x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=signs_certificates,
        crl_sign=signs_certificates,
        **dict.fromkeys(unused, False),
    )


def _general_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name.encode("idna").decode().lower())


def _constraint(name: str) -> x509.GeneralName:
    general = _general_name(name)
    return x509.IPAddress(ipaddress.ip_network(name)) if isinstance(general, x509.IPAddress) else general


def _bundle(key: ec.EllipticCurvePrivateKey, certificate: x509.Certificate) -> bytes:
    private = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return private + certificate.public_bytes(_PEM)
