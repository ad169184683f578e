"""A class or enum that was made by a call, under a name that no module has."""

from __future__ import annotations

from ipython_pickleviz.repair.fixes import dynamic, groups, paths, share, tuples
from ipython_pickleviz.report.facts import Culprit, Problem
from ipython_pickleviz.rules.rule import PICKLING_FAILS, Rule, last_if, name_of, raised_in_dump


def _recognise(culprit: Culprit) -> int | None:
    definition, thing = culprit.definition, culprit.chain[-1]
    is_class = definition is not None and thing.kind != "function" and definition.module != "builtins"
    nameless = culprit.details.bound_to == "" and not culprit.details.file_gone
    return last_if(culprit, raised_in_dump(culprit) and is_class and nameless)


def _message(problem: Problem) -> str:
    definition = problem.culprit.definition or problem.blamed.definition
    kind = "enum" if "enum.Enum" in problem.blamed.bases else "class"
    return (
        f"The {kind} {name_of(problem)} was made at run time, and `{definition.module}` has nothing of that name, "
        "so pickle cannot refer to it."
    )


RULE = Rule(
    id="dynamic-class",
    title="A class made at run time",
    headline=PICKLING_FAILS,
    explanation=(
        "`Enum(...)`, `namedtuple(...)`, `type(...)` and their kin make a class with whatever name they are given. "
        "pickle can send it, and its instances, only if the class's module has a variable of exactly that name."
    ),
    symptoms=(
        "Can't pickle <enum 'Choices'>: attribute lookup Choices on fairseq.dataclass.constants failed",
        "Can't pickle <class '__main__.Row'>: attribute lookup Row on __main__ failed",
    ),
    advice=(
        "Make the class once, at the top level of a module, and assign it to a variable of the same name. Or turn the "
        "values into plain strings, tuples or dicts before they are sent."
    ),
    recognise=_recognise,
    message=_message,
    fixes=(
        paths.load_by_own_name,
        share.share_definition,
        *groups.NAMED,
        tuples.send_by_fields,
        dynamic.plain_config,
        *groups.REMADE,
        share.share_anyway,
    ),
)
