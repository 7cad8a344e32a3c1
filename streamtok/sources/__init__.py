"""Find inputs, decompress them, cut them into chunks, and parse those: a module for each format."""
