"""Brings a database to the format that this release uses."""

from pathlib import Path

from sqlalchemy import Connection, inspect, text

MIGRATIONS = Path(__file__).parent / "migrations"


class UnknownFormat(OSError):
    pass


def upgrade(connection: Connection) -> None:
    known = sorted(file.name.partition("_")[0] for file in (MIGRATIONS / "versions").glob("[0-9]*.py"))
    stored = None
    if inspect(connection).has_table("alembic_version"):
        stored = connection.scalar(text("SELECT version_num FROM alembic_version"))
    if stored == known[-1]:
        return
    if stored and stored not in known:
        raise UnknownFormat(f"The data has format {stored}, which a newer release wrote. Upgrade Innkeep to open it.")

    # Alembic is slow to import, and most starts have nothing for it to do.
    from alembic import command, config

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(settings, "head")
