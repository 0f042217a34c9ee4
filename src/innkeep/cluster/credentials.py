"""How servers know each other: both ends of a connection present one certificate, which is kept in the database."""

import ssl
import tempfile
from pathlib import Path

from innkeep.certificates import self_signed
from innkeep.db import Database
from innkeep.db.location import settle_value


def peer_contexts(database: Database, scratch: Path) -> tuple[ssl.SSLContext, ssl.SSLContext]:
    """For calling other servers, and for listening to them. Each trusts nothing but that certificate."""
    bundle = database.write_now(settle_value, "peer_certificate", "".join(self_signed("Innkeep server")))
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
