"""Another way to type `node-engine invoke`."""

import sys

from node_engine.cli import main

main(["invoke", *sys.argv[1:]])
