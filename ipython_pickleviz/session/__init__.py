"""Wires boundaries, rules and renderers together for the entry points."""
