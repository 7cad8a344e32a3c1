"""Contiguous stretches of the input, converted independently by the same pipeline and then joined."""
