"""Run a program in a new interpreter, which has imported nothing yet, like a spawned worker."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from typing import Any


def run_in_interpreter(program: str, request: dict[str, object], seconds: float) -> tuple[list[Any], int | None]:
    """Return the answers that the program got as far as giving, and its exit status, or ``None`` if it timed out.

    It reads the request as JSON from its standard input, and writes lines of JSON to the file ``request["output"]``.
    """
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        output = os.path.join(scratch, "answers")
        try:
            status = subprocess.run(
                [sys.executable, "-B", program],
                input=json.dumps({**request, "output": output}).encode(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                timeout=seconds,
            ).returncode
        except subprocess.TimeoutExpired:
            status = None
        try:
            with open(output, encoding="utf-8") as file:
                return [json.loads(line) for line in file], status
        except (OSError, ValueError):
            return [], status
