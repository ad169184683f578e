"""What the text of each teaching notebook promises, by cell id."""

from dataclasses import dataclass, field
from pathlib import Path

FOLDER = Path(__file__).parents[2] / "notebooks"


@dataclass(frozen=True)
class Lesson:
    name: str
    raw: str
    """A pattern for the error of the cell `raw`, which runs without the magic."""
    result: str
    """What the cell `check` prints after Apply all, and the cell `repaired` as it stands."""
    findings: dict
    """For every cell with a report, the rule and path of each finding that matters on this machine."""
    prints: dict = field(default_factory=dict)
    repairs: tuple = ("check",)
    """The cells at which the text says to press Apply all."""

    @property
    def path(self):
        return FOLDER / f"{self.name}.ipynb"


LESSONS = [
    Lesson(
        "01-tour",
        raw=r"cannot pickle 'sqlite3\.Connection'",
        result="[[100, 60], [80, 20]]",
        findings={
            "check": {("open-handle", "reviews.db"), ("lambda", "reviews.scale"), ("notebook-definition", "reviews")},
            "repaired": set(),
            "inspect": set(),
        },
        prints={"exercise": "[5, 3]"},
    ),
    Lesson(
        "02-start-methods",
        raw="exited unexpectedly",
        result="[[[7, 2], [4, 0]], [[9, 9, 1], [3, 0, 0]]]",
        findings={
            "fork": set(),
            "check": {("notebook-definition", "pad")},
            "inspect": {("notebook-definition", "pad")},
            "repaired": set(),
        },
        prints={"fork": "[[[7, 2], [4, 0]], [[9, 9, 1], [3, 0, 0]]]", "repaired": "forkserver [[[7, 2]"},
    ),
    Lesson(
        "03-from-generator",
        raw="cannot pickle '(ConfigModuleInstance|DynamoTLS)'",
        result="[11.0, 21.0]",
        findings={
            "works": set(),
            "check": {("compiled-model", "gen_kwargs['model'].forward")},
            "repaired": set(),
            "exercise": {
                ("module", "scripted_scores.__globals__['dynamo_config']"),
                ("compiled-model", "scripted_scores.__globals__['scripted']"),
            },
        },
        prints={"works": "[11.0, 21.0]"},
        repairs=("check", "exercise"),
    ),
    Lesson(
        "04-stateful-dataloader",
        raw="exited unexpectedly|fds_to_keep",
        result="['a___', 'be__', 'deep', 'sea_']",
        findings={
            "check": {("bound-method", "trainer.loader.collate_fn.__self__.loader.sampler.generator")},
            "repaired": set(),
            "exercise": set(),
        },
        prints={"exercise": "0 ['a be', 'sea deep']"},
    ),
    Lesson(
        "05-lhotse-shar",
        raw="cannot pickle 'generator'",
        result="[[0.1, 0.2], [0.3, 0.4], [0.5, 0.6]]",
        findings={
            "fresh": set(),
            "check": {("generator", "dataset.sampler.cuts_iter")},
            "repaired": set(),
            "exercise": {("lambda", "long_sampler.cuts[0].cuts.predicate")},
        },
    ),
    Lesson(
        "06-items-with-a-tokenizer",
        raw="timed out",
        result="[[1, 2, 3], [1, 3]]",
        findings={"check": {("concurrency", "genes[0]['gene'].tokenizer.lock")}, "repaired": set(), "exercise": set()},
    ),
    Lesson(
        "07-runtime-enums",
        raw="Can't pickle <enum 'Choices'>",
        result="['three two one', 'right left']",
        findings={
            "check": {("dynamic-class", f"sentences.cfg._content['{key}']._val") for key in ("direction", "unit")},
            "repaired": set(),
            "exercise": set(),
        },
        prints={"exercise": "['o n e', 'l e f']"},
    ),
    Lesson(
        "08-where-the-bytes-are",
        raw="",
        result="17 MB",
        findings={"check": {("many-objects", "corpus.records")}, "repaired": set(), "exercise": set()},
        prints={"raw": "48 MB"},
        repairs=(),
    ),
    Lesson(
        "09-shrink-a-dataset",
        raw="",
        result="The same items: True",
        findings={"check": set(), "repaired": set(), "exercise": set()},
        prints={"raw": "LATIN CAPITAL LETTER A"},
        repairs=(),
    ),
    Lesson(
        "10-every-worker-has-a-copy",
        raw="",
        result="12 items, 12 of them different",
        findings={
            "check": {("repeated-stream", "lines")},
            "repaired": set(),
            "random": {("repeated-random", "noise.rng")},
            "writes": {("lost-writes", "clips.empty")},
            "exercise": set(),
        },
        prints={
            "raw": "12 items, 12 of them different\n24 items, 12 of them different",
            "random": "12 items, 6 of them different",
            "writes": "Empty clips: []",
        },
        repairs=("check", "random"),
    ),
]
