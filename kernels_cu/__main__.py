"""``python -m kernels_cu``."""

import sys

from kernels_cu.cli import main

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
