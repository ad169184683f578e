"""The file in which digests of fingerprinted objects wait for the next run."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path

_FORMAT = "picklecheck-baseline"
_SCHEMA = 1


def read_baseline(path: Path) -> dict[str, str]:
    """Empty if there is no such file yet. Raises ``ValueError`` for any other file, which must not be replaced."""
    if not path.parent.is_dir():
        raise ValueError(f"the folder of the baseline {path.name} does not exist")
    try:
        content = json.loads(path.read_bytes())
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise ValueError(f"{path.name} is not a picklecheck baseline ({error}); name another file") from None
    if (
        not isinstance(content, dict)
        or content.get("format") != _FORMAT
        or type(content.get("schema")) is not int
        or not isinstance(content.get("digests"), dict)
    ):
        raise ValueError(f"{path.name} is not a picklecheck baseline; name another file")
    if content.get("schema") != _SCHEMA:
        raise ValueError(f"{path.name} was written by a newer ipython-pickleviz; upgrade, or name another file")
    return {key: str(digest) for key, digest in content["digests"].items()}


def write_baseline(path: Path, digests: Mapping[str, str]) -> None:
    """Replace the digests of the calls that ran, and keep those of the others."""
    calls = {key.partition(": ")[0] for key in digests}
    kept = {key: digest for key, digest in read_baseline(path).items() if key.partition(": ")[0] not in calls}
    content = {"format": _FORMAT, "schema": _SCHEMA, "digests": {**kept, **digests}}
    temporary = path.with_name(f".{path.name}.{os.getpid()}")
    temporary.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")
    temporary.replace(path)
