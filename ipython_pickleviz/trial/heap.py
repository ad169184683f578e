"""Give a forked child's long dump huge pages.

The pickler's memo is a hash table that is read at random. Once it has outgrown the processor's caches, most look-ups
also miss its table of pages, and a dump takes more than linear time.
"""

from __future__ import annotations

import mmap
from contextlib import suppress

LONG_DUMP = 256
"""Writes, of about 64 kB each."""
_MOST = 2 << 30
_TRIM_THRESHOLD, _MMAP_MAX = -1, -4
_reserve: list[int] = []


def allow(memory: int) -> None:
    """Say how much a forked child may grow by. The heap of any other process is left alone."""
    _reserve[:] = [min(memory // 4, _MOST)]


def use_huge_pages() -> None:
    """For good, have glibc serve large blocks from a part of its heap that asks for them. No page is touched here."""
    if not _reserve:
        return
    import ctypes

    with suppress(AttributeError):  # another C library
        libc, size = ctypes.CDLL(None), _reserve.pop()
        libc.malloc.restype = ctypes.c_void_p
        if libc.mallopt(_MMAP_MAX, 0) and libc.mallopt(_TRIM_THRESHOLD, -1):
            block = libc.malloc(ctypes.c_size_t(size))
            if block:
                first_page = ctypes.c_void_p(block - block % mmap.PAGESIZE)
                libc.madvise(first_page, ctypes.c_size_t(size), mmap.MADV_HUGEPAGE)
                libc.free(ctypes.c_void_p(block))
