"""The standard library's processes and pools."""
