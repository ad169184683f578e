"""The file that a repair puts beside a notebook. It stands alone, and is written for its users to read."""

NAME = "share_with_workers"
"""Of the module, and of its one public function."""
FILE = f"{NAME}.py"
