"""Open files, and what reads or writes them."""

from __future__ import annotations

from dataclasses import replace

from ipython_pickleviz.known.record import HANDLE, RESUMED, KnownType, StandIn, full_path

FILE = KnownType(
    ("_io._IOBase",),
    HANDLE,
    opened_by=("open", "io.open", "gzip.open", "bz2.open", "lzma.open"),
    path=lambda file: full_path(file.fileno(), getattr(file, "name", "")),
)
BINARY = replace(
    FILE,
    names=("_io.BufferedReader",),
    stand_in=StandIn("(<path_of>($), $.tell())", 'open($[0], "rb")', "<io>.BufferedReader", RESUMED, "@.seek($[1])"),
)
CSV = KnownType(("_csv.reader",), HANDLE, gains=("$.line_num", "while @.line_num < $:\n    next(@)"))
CSV_WITH_HEADER = KnownType(
    ("csv.DictReader",),
    HANDLE,
    gains=(
        "($.reader.line_num, $._fieldnames)",
        "@.fieldnames = $[1]\nwhile @.reader.line_num < $[0]:\n    next(@.reader)",
    ),
)
MEDIA = KnownType(("pyarrow.lib.OSFile", "cv2.VideoCapture"), HANDLE, shared=lambda *_: True)
SOUND = replace(MEDIA, names=("soundfile.SoundFile",), gains=("$.tell()", "@.seek($)"))
MEMORY_MAP = KnownType(("mmap.mmap",), HANDLE, gains=SOUND.gains)
SCIENTIFIC = KnownType(
    ("tables.file.File", "netCDF4._netCDF4.Dataset", "pysam.libchtslib.HTSFile", "rasterio._base.DatasetBase"),
    HANDLE,
    shared=lambda *_: True,
)
OTHERS = KnownType(
    (
        "shelve.Shelf",
        "csv.DictWriter",
        "_csv.writer",
        "wave.Wave_read",
        "tempfile._TemporaryFileWrapper",
        "logging.StreamHandler",
        "pyarrow.lib.NativeFile",
        "pyarrow.parquet.core.ParquetFile",
        "builtins.safe_open",
        "safe_open",
    ),
    HANDLE,
)
PROGRESS_BAR = KnownType(("tqdm.std.tqdm",), HANDLE, starts_afresh=True)
