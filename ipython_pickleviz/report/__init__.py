"""Frozen data and its JSON. Nothing here holds a live object of the user's."""
