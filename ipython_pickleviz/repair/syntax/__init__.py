"""What the user's cells and files say: where things are defined and bound."""
