"""Runs that outlive their process: bring one back, fork it, follow it, replay it, and host many."""
