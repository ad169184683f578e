"""Archives. Two are compared by the names of their members; what those hold shows in the items."""

from __future__ import annotations

from ipython_pickleviz.known.record import HANDLE, REOPENED, KnownType, StandIn, full_path

ZIP = KnownType(
    ("zipfile.ZipFile",),
    HANDLE,
    stand_in=StandIn("$.filename", "<zipfile>.ZipFile($)", "<zipfile>.ZipFile", REOPENED),
    opened_by=("zipfile.ZipFile",),
    path=lambda archive: full_path(archive.fp.fileno(), archive.filename),
    contents=lambda archive: archive.namelist(),
)
TAR = KnownType(
    ("tarfile.TarFile",),
    HANDLE,
    stand_in=StandIn("$.name", "<tarfile>.open($)", "<tarfile>.TarFile", REOPENED),
    opened_by=("tarfile.open",),
    path=lambda archive: archive.name,
    contents=lambda archive: archive.getnames(),
)
NPZ = KnownType(
    ("numpy.lib.npyio.NpzFile", "numpy.lib._npyio_impl.NpzFile"),
    HANDLE,
    stand_in=StandIn("$.zip.filename", "<numpy>.load($)", "<numpy>.lib.npyio.NpzFile", REOPENED),
    plain=("dict(", ")", "a dict of arrays, which are all read at once"),
    opened_by=("numpy.load",),
    path=lambda archive: full_path(archive.zip.fp.fileno(), archive.zip.filename),
    contents=list,
)
