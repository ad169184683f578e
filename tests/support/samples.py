"""Classes that a fresh interpreter can import quickly."""

import collections
import dataclasses
import os

Pair = collections.namedtuple("Pair", "left right")


class Box:
    def __init__(self, **held):
        vars(self).update(held)

    def method(self):
        return vars(self)


class Slotted:
    __slots__ = ("__hidden", "first")

    def __init__(self, first, hidden=None):
        self.first, self.__hidden = first, hidden


@dataclasses.dataclass(eq=False)
class Record:
    value: object
    other: object = None


class Repacked:
    def __init__(self, held):
        self.inner = Box(held=held)

    def __getstate__(self):
        return {"packed": [self.inner.held]}

    def __setstate__(self, state):
        self.inner = Box(held=state["packed"][0])


class Reduced:
    def __init__(self, held):
        self.held = held

    def __reduce__(self):
        return Reduced, (self.held,)


class Dropping:
    def __init__(self, kept, dropped):
        self.kept, self.dropped = kept, dropped

    def __getstate__(self):
        return {"kept": self.kept}


class Rows(list):
    pass


class Table(dict):
    def __getitem__(self, key):
        raise AssertionError("a path must not go through an overridden lookup")


class Node:
    def __init__(self, after=None, load=None):
        self.after, self.load = after, load


def chain(length, load=None):
    node = Node(load=load)
    for _ in range(length):
        node = Node(node)
    return node


def take(*args, **kwargs):
    return args, kwargs


class OnDump:
    """Calls `action` when it is pickled."""

    actions = collections.UserDict()  # a check does not look into a library's type for what workers would lack

    def __init__(self, action):
        self.key = len(self.actions)
        self.actions[self.key] = action

    def __getstate__(self):
        self.actions[self.key]()
        return vars(self)


class OnLoad(OnDump):
    """Calls `action` when it is loaded."""

    def __getstate__(self):
        return vars(self)

    def __setstate__(self, state):
        self.actions[state["key"]]()


class Forwarding:
    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        if name == "__getstate__":
            raise AttributeError(name)
        return getattr(self.inner, name)


class Span(tuple):
    def __new__(cls, start, stop):
        return super().__new__(cls, (start, stop))


class CodedError(Exception):
    def __init__(self, code, text):
        super().__init__(text)


class HashedByName:
    def __init__(self, name):
        self.name, self.peers = name, set()

    def __hash__(self):
        return hash(self.name)


class Reader:
    def __init__(self, handle):
        self.handle = handle


class CarefulReader(Reader):
    def read(self):
        return os.getpid(), self.handle


class Trainer:
    def __init__(self, scale, baggage):
        self.scale, self.baggage = scale, baggage

    def collate(self, rows):
        return [self.scaled(row) for row in rows]

    def scaled(self, row):
        return row * self.scale

    def report(self):
        return self.baggage


class Lookup(dict):
    def __getitem__(self, key):
        return super().__getitem__(key.lower())
