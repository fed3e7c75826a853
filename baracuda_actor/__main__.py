"""`python -m baracuda_actor` is the `baracuda` command."""

import sys

from baracuda_actor.cli import main

if __name__ == "__main__":
    sys.exit(main())
