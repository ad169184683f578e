"""How many bytes and objects each branch holds."""
