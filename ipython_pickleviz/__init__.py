"""See which object cannot reach a worker, why, and how to repair it."""
