"""Turn the changes that fixers ask for into edited cells and files."""
