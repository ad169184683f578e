"""What libraries do to objects on their way, which a pickler alone does not show."""
