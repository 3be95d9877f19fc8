"""The contract of a step component, the registry, and the standard components."""
