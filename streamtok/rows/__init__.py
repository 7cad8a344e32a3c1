"""Tokens to rows: special tokens, windows, pairs, padding, packing."""
