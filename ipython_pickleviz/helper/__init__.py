"""The file that a repair puts beside a notebook. It stands alone, and is written for its users to read."""
