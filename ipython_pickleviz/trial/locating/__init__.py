"""Find the path to each culprit, and describe the objects on the way."""
