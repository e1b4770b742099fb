"""``python -m refconv``."""

import sys

from refconv.testing.vectors.cli import main

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
