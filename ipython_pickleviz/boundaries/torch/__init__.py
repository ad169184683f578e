"""torch's DataLoader."""
