"""`python -m node_engine.start`: another way to type `node-engine serve`."""

import sys

from node_engine.cli import main

if __name__ == "__main__":
    main(["serve", *sys.argv[1:]])
