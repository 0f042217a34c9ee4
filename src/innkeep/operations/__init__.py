"""Looking after an installation: diagnosis, backup and restore."""
