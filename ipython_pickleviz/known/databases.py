"""Connections to databases."""

from __future__ import annotations

import ast
import os
import sys
from contextlib import closing
from dataclasses import replace
from itertools import islice
from typing import Any

from ipython_pickleviz.known.record import HANDLE, KnownType, StandIn

_FUNCTIONS = "select cast(name as blob), narg from pragma_function_list where not builtin and name != 'like'"
_OWN = {
    "temp": "select 1 from sqlite_temp_master",
    "attach": "select 1 from pragma_database_list where name not in ('main', 'temp')",
    "create_function": f"{_FUNCTIONS} and type = 's'",
    "create_aggregate": f"{_FUNCTIONS} and type = 'a'",
    "create_window_function": f"{_FUNCTIONS} and type = 'w'",
    "create_collation": "select cast(name as blob) from pragma_collation_list",
    "case_sensitive_like": "select 'a' like 'A'",
    "foreign_keys": "pragma foreign_keys",
    "reverse_unordered_selects": "pragma reverse_unordered_selects",
}


def _file(connection: Any) -> str:
    """Empty for a database in memory. A new cursor has no row factory, and bytes pass no text factory."""
    cursor = sys.modules["sqlite3"].Cursor(connection)
    return os.fsdecode(cursor.execute("select cast(file as blob) from pragma_database_list").fetchone()[0])


def _is_on_disk(connection: Any, isolated: bool) -> bool:
    sqlite = sys.modules["sqlite3"]
    try:
        return not isolated or any(row[2] for row in sqlite.Cursor(connection).execute("pragma database_list"))
    except sqlite.Error as error:
        return "closed" not in str(error)


def _set_up(connection: Any) -> tuple[str, ...]:
    """What a connection has of its own, apart from its file."""
    sqlite = sys.modules["sqlite3"]

    def rows(database: Any, query: str) -> set[object]:
        try:
            return set(sqlite.Cursor(database).execute(query))
        except sqlite.OperationalError:  # this build of SQLite lacks the pragma
            return set()

    with closing(sqlite.Connection(":memory:")) as new:
        return tuple(word for word, query in _OWN.items() if rows(connection, query) != rows(new, query))


def _traits(connection: Any) -> dict[str, Any]:
    sqlite = sys.modules["sqlite3"]
    try:
        uncommitted = sqlite.Connection.in_transaction.__get__(connection)
        return {"in_memory": not _file(connection), "uncommitted": uncommitted, "set_up": _set_up(connection)}
    except sqlite.Error:  # it is closed, or belongs to another thread
        return {}


def _contents(connection: Any) -> object:
    data = os.path.realpath(file) if (file := _file(connection)) else list(islice(connection.iterdump(), 10_000))
    factories = (getattr(factory, "__name__", None) for factory in (connection.row_factory, connection.text_factory))
    return repr((data, *factories))


def _may_write(env: Any, _isolated: bool) -> bool:
    """An lmdb environment that only reads is a memory map, which forked workers can share."""
    try:
        return not env.flags()["readonly"]
    except sys.modules["lmdb"].Error:  # it is closed
        return False


def _is_locked(call: ast.Call) -> str:
    only_reads = len(call.args) > 1 or any(item.arg == "read_only" for item in call.keywords)
    if ast.unparse(call.func) == "duckdb.connect" and not only_reads:
        return "DuckDB locks a file that is open for writing; connect with `read_only=True`"
    return ""


SQLITE = KnownType(
    ("sqlite3.Connection",),
    HANDLE,
    opened_by=("sqlite3.connect",),
    path=_file,
    traits=_traits,
    shared=_is_on_disk,
    contents=_contents,
)
ROW = KnownType(
    ("sqlite3.Row",),
    stand_in=StandIn("($.keys(), tuple($))", "<row_of>(*$)", "<sqlite3>.Row", faithful=True),
    plain=("dict(", ")", "a dict, whose values have names but no positions"),
)
CURSORS = KnownType(("sqlite3.Cursor",), HANDLE)
LMDB_READERS = KnownType(
    ("Transaction", "Cursor", "_Database", "lmdb.cffi.Transaction", "lmdb.cffi.Cursor"),
    HANDLE,
    opened_by=("lmdb.open", "lmdb.Environment"),
    opens_once="is already open in this process",
)
LMDB = replace(
    LMDB_READERS,
    names=("Environment", "lmdb.Environment", "lmdb.cffi.Environment"),
    path=lambda env: os.path.realpath(env.path()),
    shared=_may_write,
    contents=lambda env: (os.path.realpath(env.path()), env.stat()["entries"]),
)
DUCKDB = KnownType(
    ("duckdb.duckdb.DuckDBPyConnection", "_duckdb.DuckDBPyConnection"),
    HANDLE,
    refuses=_is_locked,
    shared=lambda *_: True,
)
SERVERS = KnownType(("psycopg2.extensions.connection", "psycopg.Connection"), shared=lambda *_: True)
