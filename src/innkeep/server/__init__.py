"""The server process: its certificates, its log, and its start and end."""
