"""Sessions: who owns each, and the life of its sandbox, files and log."""
