"""The stored format: shards, the manifest and its logs, the one commit path, the lock."""
