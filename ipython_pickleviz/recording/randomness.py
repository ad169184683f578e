"""Find random generators, and read and set their states, so that two processes can draw the same numbers."""

from __future__ import annotations

import pickle
import random
import sys
from collections.abc import Mapping
from typing import Any

from ipython_pickleviz.objects import reflect
from ipython_pickleviz.recording.items import is_instance_of
from ipython_pickleviz.recording.reach import Reach
from ipython_pickleviz.report.observations import GeneratorKind, Route

Draws = dict[Route, bytes]
"""The state of each generator. A global one has a route of one step."""


def global_generators() -> dict[str, object]:
    found: dict[str, object] = {"random": vars(random)["_inst"]}
    if (torch := sys.modules.get("torch")) is not None:
        found["torch"] = torch.default_generator
    if (mtrand := sys.modules.get("numpy.random.mtrand")) is not None:
        found["numpy.random"] = mtrand._rand
    return found


def generator_kind(obj: Any) -> GeneratorKind | None:
    if reflect.is_a(obj, random.Random) and not reflect.is_a(obj, random.SystemRandom):
        return "random.Random"
    if is_instance_of(obj, "numpy.random", "Generator"):
        return "numpy.Generator"
    if is_instance_of(obj, "numpy.random", "RandomState"):
        return "numpy.RandomState"
    if is_instance_of(obj, "torch", "Generator") and obj.device.type == "cpu":
        return "torch.Generator"
    return None


def generators_in(reach: Reach) -> dict[Route, Any]:
    found: dict[Route, Any] = {(name,): generator for name, generator in global_generators().items()}
    return found | {route: reached.obj for route, reached in reach.found.items() if generator_kind(reached.obj)}


def state_of(generator: Any) -> bytes:
    if reflect.is_a(generator, random.Random):
        return pickle.dumps(random.Random.getstate(generator))
    if is_instance_of(generator, "torch", "Generator"):
        return bytes(generator.get_state().tolist())
    if is_instance_of(generator, "numpy.random", "RandomState"):
        return pickle.dumps(generator.get_state(legacy=False))
    return pickle.dumps(generator.bit_generator.state)


def set_state(generator: Any, state: bytes) -> None:
    if reflect.is_a(generator, random.Random):
        random.Random.setstate(generator, pickle.loads(state))
    elif is_instance_of(generator, "torch", "Generator"):
        torch = sys.modules["torch"]
        generator.set_state(torch.tensor(list(state), dtype=torch.uint8, device="cpu"))
    elif is_instance_of(generator, "numpy.random", "RandomState"):
        generator.set_state(pickle.loads(state))
    else:
        generator.bit_generator.state = pickle.loads(state)


def draws_of(roots: Mapping[str, object]) -> Draws:
    return {route: state_of(generator) for route, generator in generators_in(Reach(roots)).items()}


def set_draws(roots: Mapping[str, object], draws: Draws) -> None:
    for route, generator in generators_in(Reach(roots)).items():
        if route in draws:
            set_state(generator, draws[route])


def is_global(route: Route) -> bool:
    """Whether a module holds the generator, so that each import makes another."""
    return len(route) == 1 or any(label.startswith("global ") for label in route)


def seed() -> None:
    random.seed(0)
    if (numpy := sys.modules.get("numpy")) is not None:
        numpy.random.seed(0)
    if (torch := sys.modules.get("torch")) is not None:
        torch.default_generator.manual_seed(0)
