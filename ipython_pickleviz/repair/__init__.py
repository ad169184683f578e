"""Find the user's source, edit it, and compose the edits. Nothing here runs the user's code."""
