"""Add what real workers were seen to do to the trial of the call that started them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ipython_pickleviz.report.facts import Culprit, Details, Outcome, Thing, Trial
from ipython_pickleviz.report.model import Edge, Graph, Node
from ipython_pickleviz.report.observations import Observation, Stop

_SHARED_CONSTANTS = ("int", "float", "bool", "str", "bytes", "NoneType")


def with_observation(
    trial: Trial, observation: Observation, chain: tuple[Thing, ...], details: Details | None = None
) -> Trial:
    """``chain`` leads to the object that it is about. It replaces an earlier one of its kind on that object."""
    # Two attributes that hold the number 0 are one object to Python, but not to the user.
    chain = tuple(
        replace(it, identity=hash(it.path), variables=()) if it.type in _SHARED_CONSTANTS else it for it in chain
    )
    culprit = Culprit(
        "run", "observed", chain, observation.error, details=details or Details(), observation=observation
    )
    others = (
        other
        for other in trial.outcome.culprits
        if type(other.observation) is not type(observation) or other.chain[-1].path != chain[-1].path
    )
    outcome = replace(_with_nodes(trial.outcome, trial.site.label, chain), culprits=(*others, culprit))
    return replace(trial, outcome=outcome)


def _with_nodes(outcome: Outcome, label: str, chain: tuple[Thing, ...]) -> Outcome:
    """The graph is a bounded snapshot of what is pickled, so it may lack these objects."""
    nodes, edges = list(outcome.graph.nodes or [Node(0, "ok", label)]), list(outcome.graph.edges)
    identities, holder = dict(outcome.identities), 0
    for thing in chain:
        drawn = (edge.target for edge in edges if edge.source == holder and edge.label == thing.step.label)
        node = identities.get(thing.identity) or next(drawn, None)
        if node is None:
            node = len(nodes)
            name = thing.definition.qualname if thing.kind == "function" else thing.type
            nodes.append(Node(node, "ok", name.rpartition(".")[2], thing.type, thing.path, thing.exact))
            nodes[holder] = replace(nodes[holder], truncated=False)
            edges.append(Edge(holder, node, thing.step.label))
        identities[thing.identity] = holder = node
    return replace(outcome, graph=Graph(tuple(nodes), tuple(edges)), identities=identities)


def without_observations(trial: Trial, is_withdrawn: Callable[[Observation], bool]) -> Trial:
    kept = (it for it in trial.outcome.culprits if it.observation is None or not is_withdrawn(it.observation))
    return replace(trial, outcome=replace(trial.outcome, culprits=tuple(kept)))


def with_stops_handled(trial: Trial) -> Trial:
    """The program has caught its loader's errors and ended well, so they are only warnings."""
    culprits = (
        replace(culprit, observation=replace(culprit.observation, severity="warning"))
        if isinstance(culprit.observation, Stop)
        else culprit
        for culprit in trial.outcome.culprits
    )
    return replace(trial, outcome=replace(trial.outcome, culprits=tuple(culprits)))


def has_stopped(trial: Trial) -> bool:
    """Whether a worker of this call was seen to die, raise or wait."""
    return any(isinstance(culprit.observation, Stop) for culprit in trial.outcome.culprits)
