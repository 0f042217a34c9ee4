"""The statements that every turn runs. SQLAlchemy compiles each once; after that it goes straight to the driver.

For a statement that touches a row or two, `Connection.execute` takes several times as long as the database does.
"""

from collections import namedtuple
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sqlalchemy import ARRAY, JSON, ColumnElement, Connection, Dialect, Select, Text, UpdateBase, bindparam, exc
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from innkeep.db.rows import Row
from innkeep.db.store import T

Values = Mapping[str, Any]
Core = Select[*tuple[Any, ...]] | UpdateBase


class Statement:
    """As with `Connection.execute`, the values of an insert or an update also say which columns it sets."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._forms: dict[tuple[str, ...], _Compiled] = {}

    def all(self, db: Connection, /, **values: Any) -> list[Row]:
        compiled = self._compiled(db, values)
        return _on_cursor(db, compiled, lambda cursor: compiled.fetch(cursor, values))

    def first(self, db: Connection, /, **values: Any) -> Row | None:
        return next(iter(self.all(db, **values)), None)

    def scalar(self, db: Connection, /, **values: Any) -> Any:
        return (self.first(db, **values) or [None])[0]

    def run(self, db: Connection, *each: Values) -> int:
        """Once for each set of values, which all have the same names. Returns how many rows were changed."""
        compiled = self._compiled(db, each[0])
        return _on_cursor(db, compiled, lambda cursor: compiled.change(cursor, each))

    def _compiled(self, db: Connection, values: Values) -> "_Compiled":
        if (form := (db.dialect.name, *values)) not in self._forms:
            self._forms[form] = _Compiled(self._core, db.dialect, list(values))
        return self._forms[form]


class _Compiled:
    def __init__(self, core: Core, dialect: Dialect, given: list[str]) -> None:
        compiled = core.compile(dialect=dialect, column_keys=given)
        self.sql, self._dialect, self._columns = compiled.string, dialect, core.exported_columns
        binds = {name: bind for bind, name in compiled.bind_names.items()}
        self._defaults = {name: bind for name, bind in binds.items() if not bind.required and name not in given}
        self._binds = [
            (name, binds[name].type.dialect_impl(dialect).bind_processor(dialect))
            for name in (compiled.positiontup or () if dialect.positional else binds)
        ]
        self._decoders: list[tuple[int, Callable[[Any], Any]]] | None = None
        fields = namedtuple("Fields", map(str, self._columns.keys()), rename=True)  # type: ignore[misc]
        self._row: Any = type("Row", (fields,), {"__slots__": (), "_mapping": property(fields._asdict)})

    def fetch(self, cursor: Any, values: Values) -> list[Row]:
        rows = cursor.execute(self.sql, self._encoded(values)).fetchall()
        if self._decoders is None:
            self._decoders = [
                (place, decode)
                for place, (column, described) in enumerate(zip(self._columns, cursor.description, strict=True))
                if (decode := column.type.dialect_impl(self._dialect).result_processor(self._dialect, described[1]))
            ]
        if self._decoders:
            rows = [list(row) for row in rows]
            for place, decoder in self._decoders:
                for row in rows:
                    row[place] = decoder(row[place])
        return list(map(self._row._make, rows))

    def change(self, cursor: Any, each: Sequence[Values]) -> int:
        if len(each) == 1:
            cursor.execute(self.sql, self._encoded(each[0]))
        else:
            cursor.executemany(self.sql, [self._encoded(values) for values in each])
        return int(cursor.rowcount)

    def _encoded(self, values: Values) -> Any:
        values = {**values, **{name: bind.effective_value for name, bind in self._defaults.items()}}
        encoded = [encode(values[name]) if encode else values[name] for name, encode in self._binds]
        return (
            encoded
            if self._dialect.positional
            else {name: it for (name, _), it in zip(self._binds, encoded, strict=True)}
        )


def _on_cursor(db: Connection, compiled: _Compiled, use: Callable[[Any], T]) -> T:
    """Failures are raised as SQLAlchemy raises them."""
    connection, driver_error = db.connection, db.dialect.loaded_dbapi.Error
    try:
        return use(connection.cursor())
    except driver_error as error:
        if db.dialect.is_disconnect(error, connection, None):
            db.exec_driver_sql("SELECT 1")  # this fails too, and SQLAlchemy then discards every connection as old
        raise exc.DBAPIError.instance(compiled.sql, None, error, driver_error) from error


class _Among(FunctionElement[bool]):
    inherit_cache = True


def among(column: ColumnElement[str], name: str) -> ColumnElement[bool]:
    """Whether the column's text is in the list called `name`. Unlike `in_`, it is one parameter however long."""
    return _Among(column, bindparam(name, type_=ARRAY(Text).with_variant(JSON(), "sqlite")))


@compiles(_Among)
def _compile_among(element: _Among, compiler: SQLCompiler, **options: Any) -> str:
    form = "{} IN (SELECT value FROM json_each({}))" if compiler.dialect.name == "sqlite" else "{} = ANY({})"
    return form.format(*(compiler.process(clause, **options) for clause in element.clauses))
