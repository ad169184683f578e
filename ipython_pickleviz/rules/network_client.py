"""An API client, session or socket."""

from __future__ import annotations

import re

from ipython_pickleviz.repair.fixes import groups
from ipython_pickleviz.report.facts import Culprit, Problem, Thing
from ipython_pickleviz.rules.rule import (
    PICKLING_FAILS,
    Rule,
    is_users,
    library_owner,
    outermost,
    pickler_of,
    raised_in_dump,
    short_type,
)

_SOCKETS = ("_socket.socket", "_ssl._SSLContext", "_ssl._SSLSocket", "http.client.HTTPConnection", "ftplib.FTP")
_LIBRARIES = re.compile(
    r"(httpx|httpcore|aiohttp|urllib3|requests|botocore|boto3|grpc|redis|pymongo|psycopg|sqlalchemy|paramiko|zmq)\d?\."
)
_NAME = re.compile(r"(Client|Session|Connection|ConnectionPool|Channel|Stub)$")


def _is_client(thing: Thing) -> bool:
    if thing.kind != "instance" or is_users(thing):
        return False
    if thing.is_a(*_SOCKETS):
        return True
    return thing.definition.origin == "installed" and any(
        _LIBRARIES.match(base) or _NAME.search(base) for base in thing.bases
    )


def _recognise(culprit: Culprit) -> int | None:
    at = outermost(culprit, _is_client) if raised_in_dump(culprit) and not is_users(culprit.chain[-1]) else None
    if at is None or any(thing.is_a("_io._IOBase") for thing in culprit.chain[:at]):  # a notebook's output has sockets
        return None
    return library_owner(culprit, at)


def _message(problem: Problem) -> str:
    return (
        f"This {short_type(problem.blamed)} holds connections, TLS state or locks that exist only in this process, so "
        f"{pickler_of(problem)} fails on it."
    )


RULE = Rule(
    id="network-client",
    title="A network client",
    headline=PICKLING_FAILS,
    explanation=(
        "A client for an API, a database server or cloud storage holds sockets, TLS state and locks. None of that can "
        "be pickled or hashed, and sharing a connection between processes would garble its traffic anyway."
    ),
    symptoms=(
        "TypeError: cannot pickle 'SSLContext' object",
        "cannot pickle 'socket' object",
        "cannot pickle '_thread.RLock' object",
        "Parameter 'function' of the transform couldn't be hashed properly, a random hash was used instead",
        "Can't pickle <class 'botocore.client.S3'>",
    ),
    advice="Create the client inside the worker, once for each process, from settings that can be pickled.",
    recognise=_recognise,
    message=_message,
    fixes=groups.REMADE,
    whole=True,
)
