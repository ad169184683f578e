"""What we conclude from the source. It may propose a fix, and approves none."""
