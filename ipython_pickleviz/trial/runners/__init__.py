"""Where a trial runs: in a forked child, or in this process."""
