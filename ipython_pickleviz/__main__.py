"""``python -m ipython_pickleviz``, which is how ``torchrun`` can start the command."""

from ipython_pickleviz.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
