"""What is known of particular types: one record a type, one file a family."""
