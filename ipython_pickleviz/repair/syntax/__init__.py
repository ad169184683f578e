"""Read the user's cells and files: where things are defined, bound, made and changed."""
