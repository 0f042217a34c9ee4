import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from innkeep.db import Database
from innkeep.db.schema import UnknownFormat
from innkeep.db.tables import metadata
from tests.postgres import database_under_test


def test_the_migrations_make_exactly_the_declared_tables(tmp_path):
    with Database(tmp_path, database_under_test()) as database:
        assert database.read_now(lambda db: compare_metadata(MigrationContext.configure(db), metadata)) == []


def test_data_of_a_newer_release_is_not_opened(tmp_path):
    url = database_under_test()
    with Database(tmp_path, url) as database:
        database.write_now(lambda db: db.execute(text("UPDATE alembic_version SET version_num = '9999'")))
    with pytest.raises(UnknownFormat, match="Upgrade Innkeep"):
        Database(tmp_path, url)
