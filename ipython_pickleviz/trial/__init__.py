"""Run a pickler over objects, and hand back plain facts: culprits, paths and sizes."""
