"""How a fixer declines."""


class CannotFixError(Exception):
    """No edit of this kind is known to be right here. The message says why, in words for the user."""
