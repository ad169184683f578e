"""What happens in the worker: looking names up, and loading the dump."""
