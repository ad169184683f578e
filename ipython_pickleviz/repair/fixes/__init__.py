"""One module for each kind of fix. A fixer takes a `Request`, and returns a `Change` or declines."""
