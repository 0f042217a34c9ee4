"""What servers that share a PostgreSQL need of each other. On the embedded database these tables stay empty."""

from sqlalchemy import BigInteger, Integer, LargeBinary, Table

from innkeep.db.tables.columns import Time, belongs_to, metadata, refers_to, required, seq

servers = Table(
    "servers",
    metadata,
    required("id", primary_key=True),
    required("host"),
    required("port", Integer),
    required("log_folder"),  # the same for servers that write session logs to one folder
    required("beats", BigInteger),
)

# Work that only one server may do at a time. A lease with no server was left by one that died, and awaits an heir.
leases = Table(
    "leases",
    metadata,
    seq(),  # the epoch: each holder's is higher than the last one's
    required("name", unique=True),
    refers_to("server_id", "servers.id"),
)

# A version's zip and build log, in pieces.
version_files = Table(
    "version_files",
    metadata,
    belongs_to("version_id", "versions.id", primary_key=True),
    required("name", primary_key=True),
    required("position", Integer, primary_key=True),
    required("content", LargeBinary),
)

# Where the last row of a recent page stood, under a digest of the listing and the row's id.
page_ends = Table(
    "page_ends",
    metadata,
    required("digest", primary_key=True),
    required("position", BigInteger),
    required("listed_at", Time, index=True),
)
