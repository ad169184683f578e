"""``python -m ipython_pickleviz``, which is how ``torchrun`` can start the command."""

import os
import sys

if __name__ == "__main__":
    sys.path[0] = os.path.dirname(os.__file__)  # not the working directory, whose modules may be named like Python's

    from ipython_pickleviz.cli import main

    raise SystemExit(main())
