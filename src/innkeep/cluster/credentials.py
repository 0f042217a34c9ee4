"""How servers know each other: both ends of a connection present one certificate, which is kept in the database."""

import ssl
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from innkeep.db import Database
from innkeep.db.location import settle_value


def peer_contexts(database: Database, scratch: Path) -> tuple[ssl.SSLContext, ssl.SSLContext]:
    """For calling other servers, and for listening to them. Each trusts nothing but that certificate."""
    bundle = database.write_now(settle_value, "peer_certificate", _new_bundle())
    contexts = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    # The ssl module loads keys only from files.
    with tempfile.NamedTemporaryFile(dir=scratch, buffering=0) as file:
        file.write(bundle.encode())
        for context in contexts:
            context.minimum_version = ssl.TLSVersion.TLSv1_3
            context.check_hostname, context.verify_mode = False, ssl.CERT_REQUIRED
            context.load_cert_chain(file.name)
            context.load_verify_locations(file.name)
    return contexts


def _new_bundle() -> str:
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "Innkeep server")])
    always = datetime(2020, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC)
    builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), *always)
    certificate = builder.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM)
    return (key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()) + certificate).decode()
