"""datasets: what makes a fingerprint differ from one run to the next, so that the cache is never used again.

A value alone seldom proves that. Most signs count only where the user's source also holds the call that makes one.
"""

from __future__ import annotations

import datetime
import gc
import linecache
import os
import random
import re
import sys
import time
import types
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

from ipython_pickleviz.boundaries.datasets import seeding
from ipython_pickleviz.boundaries.datasets.digests import compare_digests
from ipython_pickleviz.boundaries.datasets.set_order import names_in_set_order
from ipython_pickleviz.objects import origins, reflect
from ipython_pickleviz.report.facts import Details
from ipython_pickleviz.trial.job import Adapter, Visit

_READ = 200
"""Entries of each container that are looked at."""
_FEW = 14
"""Fewer strings than this often stand by chance as a set would list them: three do so more often than not."""
_PLAIN = ("functools.partial", "cell", "types.SimpleNamespace", "argparse.Namespace", "pathlib.PosixPath")
_UNSEEDED = 1 << 96
_IMPORTED, _PID = time.time(), os.getpid()


class Stability(Adapter):
    def __init__(self, hash_value: Callable[[object], str], baseline: Mapping[str, str] | None) -> None:
        self._hash_value, self._baseline = hash_value, baseline

    def inspect(self, visit: Visit) -> None:
        if visit.complete:
            signs = _Signs(visit)
            for obj, why in islice(signs.find(), 1000):
                details = Details(why=why, sorts_sets=not signs.unsorted(set))
                visit.fail(obj, "unstable", stage="unstable", certain=False, details=details)
            if self._baseline is not None:
                compare_digests(visit, self._hash_value, self._baseline)


class _Signs:
    def __init__(self, visit: Visit) -> None:
        self.visit = visit
        self.started, self.now = _process_start(), time.time()
        seed = os.environ.get("PYTHONHASHSEED", "random")
        self.salted = bool(sys.flags.hash_randomization) and seed in ("", "random")
        self._matches: dict[str, bool] = {}

    @cached_property
    def _sources(self) -> list[str]:
        """The cells, the script and the user's modules that this hash reaches."""
        files = {name for name in list(linecache.cache) if re.search(r"ipykernel_|<ipython-input", name)}
        files |= {origins.module_file(module) for _, module, _ in self.visit.named} | {origins.module_file("__main__")}
        files |= {obj.__code__.co_filename for obj in self.visit.instances("function")}
        own = sorted(file for file in files if file and origins.file_origin(file) == "user")
        return ["".join(linecache.getlines(file)) for file in own]

    @cached_property
    def source(self) -> str:
        return "".join(self._sources)

    @cached_property
    def _made_from_sets(self) -> set[int]:
        """The ids of the objects that are held under a name which the source gives the members of a set."""
        names = names_in_set_order(self._sources)
        held = [*self.visit.job.namespace.items()]
        for obj in self.visit.objects if names else ():
            if type(obj) is types.FunctionType:
                cells = zip(obj.__code__.co_freevars, obj.__closure__ or (), strict=True)
                held += [(name, value) for name, cell in cells for value in gc.get_referents(cell)]
            else:
                held += islice((obj if type(obj) is dict else reflect.instance_dict(obj)).items(), _READ)
        return {id(value) for name, value in held if type(name) is str and name in names}

    def says(self, pattern: str) -> bool:
        if pattern not in self._matches:
            self._matches[pattern] = re.search(pattern, self.source) is not None
        return self._matches[pattern]

    def find(self) -> Iterator[tuple[object, str]]:
        """From the top down; nothing inside an unstable object is reported again."""
        seen: set[int] = set()
        pending: list[tuple[Any, bool]] = [(value, True) for value in self.visit.payload]
        while pending and len(seen) < 50_000:
            obj, own = pending.pop()
            if id(obj) in seen:
                continue
            seen.add(id(obj))
            if why := self._why(obj, own=own):
                yield obj, why
            elif not reflect.is_scalar(obj):
                if not reflect.is_container(obj):  # the constants of code, and a library's own numbers, are no clocks
                    own = reflect.qualified(type(obj)) != "code" and self._is_own(obj)
                pending += [(part, own) for part in islice(self.visit.view(obj), _READ)]

    def _is_own(self, obj: object) -> bool:
        origin = origins.definition_of(obj).origin
        return reflect.qualified(type(obj)) in _PLAIN or origin in ("notebook", "script", "user")

    def _why(self, obj: Any, *, own: bool) -> str:
        cls = type(obj)
        if cls is str:
            if own and self._joins_a_set(obj):
                return "hash-order"
            return self._text(obj) if own and 6 <= len(obj) <= 500 and obj not in self.source else ""
        if cls is int or cls is float:
            return self._number(obj) if own else ""
        if cls is set or cls is frozenset:
            return "hash-order" if self._varies(obj) and self.unsorted(cls) else ""
        if cls is list or cls is tuple:
            return "hash-order" if self._in_hash_order(obj) else ""
        if cls is dict:
            numbered = all(type(value) is int for value in islice(obj.values(), _READ))
            steps = {after - before for before, after in pairwise(islice(obj.values(), _READ))} if numbered else None
            return "hash-order" if steps == {1} and self._in_hash_order(obj) else ""
        return "" if reflect.is_scalar(obj) else self._object(obj)

    def _varies(self, members: Any) -> bool:
        """Whether the order of a set of these differs between runs."""
        salted = (str, bytes)
        parts = (part for member in islice(members, _READ) for part in (member if type(member) is tuple else (member,)))
        return self.salted and len(members) > 1 and any(type(part) in salted for part in parts)

    def unsorted(self, cls: type) -> bool:
        saver = self.visit.pickler.dispatch.get(cls)
        return getattr(saver, "__module__", "pickle") == "pickle"

    def _in_hash_order(self, items: Collection[Any]) -> bool:
        """Whether strings stand as a set would list them."""
        first = list(islice(items, _READ))
        if not self.salted or len(first) < 3 or not all(type(item) is str for item in first):
            return False
        if not self.says(r"\bset\(|\{[^{}:\n]+ for |\{\s*['\"][^{}:\n]*,") or len(set(first)) < len(first):
            return False
        if len(items) < _FEW:
            fits = first != sorted(first) and _ascending(first) >= 0.7 and id(items) in self._made_from_sets
        else:
            fits = _ascending(first, len(items)) >= (0.8 if len(items) >= 40 else 0.9)
        return fits and not self._written_out(first)

    def _joins_a_set(self, text: str) -> bool:
        """Whether a text, such as a pattern of stop words, lists the members of one of the user's sets in order."""
        if len(text) < 5 or not self.says(r"\.join\(") or text in self.source:
            return False
        for members in self._sets:
            words = re.findall(r"\w+", re.sub(r"\\[bB]", " ", text[:2000]))
            first = [word for member in islice(members, 8) for word in re.findall(r"\w+", member)]
            if len(first) > 2 and f" {' '.join(first)} " in f" {' '.join(words)} " and first != sorted(first):
                return True
        return False

    @cached_property
    def _sets(self) -> list[Any]:
        sets: list[Any] = [value for value in self.visit.job.namespace.values() if type(value) in (set, frozenset)]
        return [each for each in sets if self._varies(each) and all(type(word) is str for word in islice(each, 8))]

    def _written_out(self, items: Sequence[str]) -> bool:
        return self.says(r"[\[(]\s*['\"]" + r"['\"],\s*['\"]".join(map(re.escape, items[:3])))

    def _text(self, text: str) -> str:
        if re.search(r" at 0x[0-9a-f]{8,}", text):
            return "address"
        is_uuid = re.search(r"[0-9a-f]{8}-?[0-9a-f]{4}-?[14][0-9a-f]{3}-?[89ab][0-9a-f]{3}-?[0-9a-f]{12}", text)
        if is_uuid and self.says(r"\buuid[14]\("):
            return "random-id"
        if re.search(r"\b(?=\d*[a-f])(?=[a-f]*\d)[0-9a-f]{8,}\b", text) and self.says(
            r"token_hex\(|urandom\(|uuid4\(\)(\.hex|\))\["
        ):
            return "random-id"
        if re.search(r"(^|[/\\])tmp[a-z0-9_]{8}\b", text) and self.says(r"mk[ds]temp\(|Temporary(Directory|File)\("):
            return "random-id"
        days = {time.strftime("%Y.?%m.?%d", time.localtime(moment)) for moment in (self.started, self.now)}
        if any(re.search(day + r".?\d\d", text) for day in days) and self.says(r"\b(now|utcnow|strftime)\("):
            return "timestamp"
        return next((self._number(int(digits)) for digits in re.findall(r"(?<!\d)\d{10}(?!\d)", text)), "")

    def _number(self, number: float) -> str:
        if abs(number) < 300 or abs(number) > 1e20:
            return ""
        if any(self.started - 2 <= number / unit <= self.now for unit in (1, 1e3, 1e9)):
            return "timestamp" if self.says(r"\b(time|time_ns|timestamp)\(|\btime\.time\b") else ""
        if number == _PID and self.says(r"\bgetpid\("):
            return "process-id"
        is_address = type(number) is int and number > 1 << 32 and number in map(id, self.visit.job.namespace.values())
        return "address" if is_address else ""

    def _object(self, obj: Any) -> str:
        name = reflect.qualified(type(obj))
        if name == "re.Pattern":
            return "hash-order" if type(obj.pattern) is str and self._joins_a_set(obj.pattern) else ""
        if name == "uuid.UUID":
            return "random-id" if obj.version in (1, 4) and self.says(r"\buuid[14]\b") else ""
        if type(obj) is datetime.datetime:
            with suppress(OverflowError, OSError, ValueError):
                moments = obj.timestamp(), obj.replace(tzinfo=datetime.timezone.utc).timestamp()
                if any(self.started - 2 <= moment <= self.now for moment in moments) and self.says(r"(now|today)\b"):
                    return "timestamp"
        if name in ("numpy.random._generator.Generator", "numpy.random.mtrand.RandomState"):
            entropy = getattr(getattr(obj._bit_generator, "_seed_seq", None), "entropy", None)
            return (
                "unseeded" if type(entropy) is int and entropy >= _UNSEEDED and str(entropy) not in self.source else ""
            )
        if type(obj) is random.Random and (seeded := seeding.was_seeded(obj.getstate()[1])) is not None:
            return "" if seeded else "unseeded"
        if type(obj) is random.Random and not self.says(r"\b(seed|set_seed|seed_everything|setstate)\("):
            shared = obj is random.random.__self__  # type: ignore[attr-defined]
            return "unseeded" if shared or self.says(r"\bRandom\(\s*\)") else ""
        return ""


def _ascending(items: Sequence[str], total: int = 0) -> float:
    """The share of neighbours whose slots ascend, in the size of hash table that fits best."""
    smallest = max(8, 1 << (total or len(items)).bit_length())
    shares = []
    for size in (smallest << shift for shift in range(4)):
        slots = [hash(item) & (size - 1) for item in items]
        # A collision moves an entry up to nine slots on.
        near = max(1, min(9, size // 16))
        shares.append(sum(after >= before - near for before, after in pairwise(slots)) / (len(slots) - 1))
    return max(shares)


def _process_start() -> float:
    """When the process whose objects these are began, or failing that, a while before this package was imported."""
    with suppress(OSError, ValueError, IndexError):
        ticks = int(Path(f"/proc/{_PID}/stat").read_text().rpartition(")")[2].split()[19])
        return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + ticks / os.sysconf("SC_CLK_TCK")
    return _IMPORTED - 3600
