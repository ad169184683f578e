"""What keeps a trial within its limits, and its hooks from changing the world."""
