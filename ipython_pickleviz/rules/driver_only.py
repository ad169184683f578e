"""A module that the workers of a cluster may lack."""

from __future__ import annotations

from ipython_pickleviz.report.facts import Problem
from ipython_pickleviz.rules.rule import PICKLING_FAILS, Rule, caused_by, name_of


def _message(problem: Problem) -> str:
    module = (problem.culprit.definition or problem.blamed.definition).module
    return (
        f"{name_of(problem)} is imported from `{module}`, which is not an installed package, so a worker on another "
        "machine needs that file too."
    )


RULE = Rule(
    id="driver-only",
    title="The cluster's workers may lack this module",
    headline=PICKLING_FAILS,
    explanation=(
        "Dask, Spark and Ray send the code of a notebook or script by value, and that of any other module by name. "
        "On one machine that works. On a cluster, each worker needs the module too."
    ),
    symptoms=("ModuleNotFoundError: No module named", "Error during deserialization of the task graph"),
    advice=(
        "Install it on the workers, or ship it: `client.upload_file` in Dask, `addPyFile` in Spark, "
        '`runtime_env={"py_modules": [...]}` in Ray. '
        "`register_pickle_by_value` does not help a Dask call, unless that also holds a lambda or notebook code."
    ),
    recognise=caused_by("driver-only"),
    message=_message,
)
