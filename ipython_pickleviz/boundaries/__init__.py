"""One file or folder a library: hook its calls, and say what each sends by which pickler."""
