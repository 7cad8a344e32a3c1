"""Text to token ids: loading the tokenizer, both `tokenizers` APIs, safe cuts and the piece memo."""
