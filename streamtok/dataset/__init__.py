"""Finished datasets: read, describe, verify and export them. Reading for training imports no tokenizer."""
