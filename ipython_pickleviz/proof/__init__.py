"""Compare what a real worker gets after a repair with what the parent held before it."""
