"""A fixed-size table of the ids of pieces, in front of the engine. docs/exactness.md explains it."""
