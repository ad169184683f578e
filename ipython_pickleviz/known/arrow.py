"""Which bytes of an Arrow table are pickled, and which stay in a memory-mapped file."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

from ipython_pickleviz.objects import reflect

MAPPED_TABLE = "datasets.table.MemoryMappedTable"


def pickled_bytes(column: Any) -> int:
    """Each chunk is pickled with the whole of its buffers, even if it is only a slice of them."""
    return sum(chunk.get_total_buffer_size() for chunk in column.chunks)


def blocks_of(data: object) -> tuple[list[Any], list[Any]]:
    """The pyarrow tables behind a table of ``datasets``: those in memory, and those that are memory-mapped."""
    in_memory, mapped = [], []
    for row in reflect.instance_dict(data).get("blocks", [[data]]):
        for block in row:
            table = reflect.instance_dict(block)["table"]
            if MAPPED_TABLE in reflect.lineage(type(block)):
                mapped.append(table)
            else:
                in_memory.append(table)
    return in_memory, mapped


def mapped_file_bytes(tables: Iterable[object]) -> int:
    """The size of the files behind these memory-mapped tables."""
    paths = {reflect.text(reflect.instance_dict(table).get("path")) for table in tables}
    return sum(os.path.getsize(path) for path in paths if os.path.isfile(path))
