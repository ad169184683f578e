"""The parts of the ``picklecheck`` command."""
