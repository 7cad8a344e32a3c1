"""Derive the safe cuts of a tokenizer from its parts, one module a part. docs/exactness.md gives the argument."""
