"""Find, among this process's own objects, the one that an observation of a loader's workers is about."""

from __future__ import annotations

import bisect
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from ipython_pickleviz.boundaries.core.naming import Scope
from ipython_pickleviz.objects import origins, reflect
from ipython_pickleviz.objects.links import Link
from ipython_pickleviz.recording.reach import Reach, Reached
from ipython_pickleviz.recording.slot import key_of
from ipython_pickleviz.report.facts import Details, Step, Thing
from ipython_pickleviz.report.observations import LostInFork, Observation, Stop
from ipython_pickleviz.trial.arguments import Argument
from ipython_pickleviz.trial.locating.describe import Describer, follow

_MAX_WRAPPERS = 50


def locate(observation: Observation, arguments: Sequence[Argument], scope: Scope) -> tuple[tuple[Thing, ...], Details]:
    """The chain to the object and, where a module's global is on the way, which one that is."""
    describer, route = Describer(scope.variables), observation.route
    argument = next((argument for argument in arguments if argument.name == route[0]), arguments[0])
    if isinstance(observation, Stop) and not isinstance(observation, LostInFork):
        return _chain_to_item(argument, observation.at.index, describer), Details()
    roots = {argument.name: argument.value for argument in arguments if argument.name != "worker_init_fn"}
    found = Reach(roots).found
    if route not in found and isinstance(observation, LostInFork):
        found = Reach(roots, everything=True).found
    known = next((route[:length] for length in range(len(route), 1, -1) if route[:length] in found), route[:1])
    chain, details = list(describer.chain(argument, [])), Details()
    for reached in _from_root(found.get(known)):
        assert reached.link is not None
        path, exact = follow(chain[-1].path, chain[-1].exact, reached.link)
        if reached.module:
            module = "__main__" if reached.module in origins.MAIN_NAMES else reached.module
            details = Details(module=module, variable=str(reached.link.step.key))
            path, exact = _global_path(details, scope)
        chain.append(describer.thing(reached.obj, reached.link.step, path, exact))
    for label in route[len(known) :]:  # Only the workers have made this.
        step = Step("attribute", label[1:], label) if label.startswith(".") else Step("state", None, label)
        chain.append(_absent(describer, step, chain[-1].path + label, exact=False, kind="object"))
    return tuple(chain), details


def _from_root(reached: Reached | None) -> list[Reached]:
    steps = []
    while reached is not None and reached.holder is not None:
        steps.append(reached)
        reached = reached.holder
    return steps[::-1]


def _global_path(details: Details, scope: Scope) -> tuple[str, bool]:
    if details.module == "__main__":
        return details.variable, details.variable.partition(".")[0] in scope.variables
    name = scope.variable(sys.modules.get(details.module))
    return f"{name or details.module}.{details.variable}", bool(name)


def _absent(describer: Describer, step: Step, path: str, *, exact: bool, kind: str) -> Thing:
    """Stands for an object that this process does not hold."""
    return replace(describer.thing(object(), step, path, exact), type=kind, identity=hash(path))


def _chain_to_item(dataset: Argument, index: int | str | None, describer: Describer) -> tuple[Thing, ...]:
    if index is None:
        return describer.chain(dataset, [])
    steps: list[Link] = []
    inner = dataset.value
    while type(index) is int and len(steps) < _MAX_WRAPPERS and (way := next(_unwrapped(inner, index), None)):
        steps += way[0]
        inner, index = steps[-1].target, way[1]
    chain = describer.chain(dataset, steps)
    label = f"[{index!r}]"
    item = _absent(describer, Step("item", index, label), chain[-1].path + label, exact=chain[-1].exact, kind="item")
    return *chain, item


def _unwrapped(dataset: Any, index: int) -> Iterator[tuple[list[Link], int | str]]:
    """The way from a ``Subset`` or a ``ConcatDataset`` to the dataset that has the item, and its index there."""
    method = reflect.class_attribute(type(dataset), "__getitem__")
    name = f"{getattr(method, '__module__', '')}.{getattr(method, '__qualname__', '')}"
    state = reflect.instance_dict(dataset)
    if name == "torch.utils.data.dataset.Subset.__getitem__":
        indices = state["indices"]
        is_plain = reflect.qualified(type(indices)) in ("list", "tuple", "range", "numpy.ndarray", "torch.Tensor")
        if is_plain and -len(indices) <= index < len(indices) and (key := key_of(indices[index])) is not None:
            yield [_attribute("dataset", state["dataset"])], key
    elif name == "torch.utils.data.dataset.ConcatDataset.__getitem__" and 0 <= index < state["cumulative_sizes"][-1]:
        sizes, parts = [0, *state["cumulative_sizes"]], state["datasets"]
        part = bisect.bisect_right(sizes, index) - 1
        to_part = Link(Step("item", part, f"[{part}]"), parts[part], f"[{part}]")
        yield [_attribute("datasets", parts), to_part], index - sizes[part]


def _attribute(name: str, value: object) -> Link:
    return Link(Step("attribute", name, f".{name}"), value, f".{name}")
