"""Time the product beside pickling itself and beside its peers: `make benchmark`."""
