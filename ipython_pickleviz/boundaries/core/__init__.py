"""What every library's hooks are built from."""
