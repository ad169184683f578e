"""The file that an earlier release wrote beside a notebook."""

from ipython_pickleviz.repair.fixes import share
from ipython_pickleviz.report.observations import HelperOutdated
from ipython_pickleviz.rules.rule import Rule

RULE = Rule(
    id="outdated-helper",
    title="share_with_workers.py can be updated",
    headline="An update is available",
    explanation=(
        "The `share_with_workers.py` beside the notebook was written by an earlier release, and has not been edited. "
        "It goes on working, and `--strict` does not fail for it. A copy that you have edited is never replaced."
    ),
    symptoms=(
        "RuntimeError: dictionary changed size during iteration",
        "AttributeError: Cannot overwrite NamedTuple attribute __slots__",
    ),
    advice="Delete the file, and check the cell again to get the new one.",
    observes=HelperOutdated,
    message=lambda _: (
        "`share_with_workers.py` is from an earlier release. The new one also sends named tuples, enums with "
        "attributes and nested classes, and lets workers start workers of their own."
    ),
    fixes=(share.update_helper,),
)
