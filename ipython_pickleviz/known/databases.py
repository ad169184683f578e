"""Connections to databases."""

from __future__ import annotations

import os
import sys
from itertools import islice
from typing import Any

from ipython_pickleviz.known.record import HANDLE, KnownType, StandIn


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


def _contents(connection: Any) -> object:
    data = os.path.realpath(file) if (file := _file(connection)) else list(islice(connection.iterdump(), 10_000))
    factories = (getattr(factory, "__name__", None) for factory in (connection.row_factory, connection.text_factory))
    return repr((data, *factories))


SQLITE = KnownType(
    ("sqlite3.Connection",), HANDLE, opened_by=("sqlite3.connect",), path=_file, shared=_is_on_disk, contents=_contents
)
ROW = KnownType(
    ("sqlite3.Row",),
    stand_in=StandIn("dict($)", "dict($)", "<sqlite3>.Row", "A row arrives as a dict, with names but no positions."),
    plain=("dict(", ")", "a dict, whose values have names but no positions"),
)
CURSORS = KnownType(("sqlite3.Cursor", "Transaction"), HANDLE)
EMBEDDED = KnownType(
    ("Environment", "lmdb.Environment", "duckdb.duckdb.DuckDBPyConnection", "_duckdb.DuckDBPyConnection"),
    HANDLE,
    shared=lambda *_: True,
)
SERVERS = KnownType(("psycopg2.extensions.connection", "psycopg.Connection"), shared=lambda *_: True)
