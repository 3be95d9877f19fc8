from node_engine.cli import main

main()
