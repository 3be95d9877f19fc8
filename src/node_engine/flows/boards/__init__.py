"""Boards: Breadboard's graphs of nodes, with values that travel along wires."""

from node_engine.flows.boards.board import Board
from node_engine.flows.boards.kits import handler

load = Board.load

__all__ = ["Board", "handler", "load"]
