"""Another way to type `node-engine watch`."""

import sys

from node_engine.cli import main

main(["watch", *sys.argv[1:]])
