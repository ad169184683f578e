"""One module a library: install and remove hooks, and describe what crosses there."""
