import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from innkeep.db import Database
from innkeep.db.location import settle_value
from innkeep.db.schema import UnknownFormat
from innkeep.db.tables import metadata
from tests.postgres import database_under_test


def differences(db):
    return compare_metadata(MigrationContext.configure(db), metadata)


def test_the_migrations_make_exactly_the_declared_tables(tmp_path):
    with Database(tmp_path, database_under_test()) as database:
        assert database.read_now(differences) == []


def test_data_of_the_first_format_is_brought_up_to_date(tmp_path, monkeypatch):
    url, upgrade = database_under_test(), command.upgrade
    with monkeypatch.context() as patch:
        patch.setattr(command, "upgrade", lambda settings, _: upgrade(settings, "0001"))
        with Database(tmp_path, url) as database:
            assert database.read_now(differences)
            database.write_now(settle_value, "kept", "yes")
    with Database(tmp_path, url) as database:
        assert database.read_now(differences) == []
        assert database.write_now(settle_value, "kept", "no") == "yes"


def test_data_of_a_newer_release_is_not_opened(tmp_path):
    url = database_under_test()
    with Database(tmp_path, url) as database:
        database.write_now(lambda db: db.execute(text("UPDATE alembic_version SET version_num = '9999'")))
    with pytest.raises(UnknownFormat, match="Upgrade Innkeep"):
        Database(tmp_path, url)
