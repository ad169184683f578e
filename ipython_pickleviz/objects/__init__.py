"""Read live objects without running their code."""
