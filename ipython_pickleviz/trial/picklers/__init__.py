"""The engines, each of which observes one kind of real pickler."""
