"""The clock as it was before the program ran. A test that mocks ``time`` must see only its own calls."""

from time import monotonic, perf_counter, sleep

__all__ = ["monotonic", "perf_counter", "sleep"]
