"""The path of a turn: choose a session, wake its sandbox, relay, and settle whatever happens."""
