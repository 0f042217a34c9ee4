"""Routes for sandboxes, answered on the loopback of each."""
