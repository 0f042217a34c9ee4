"""For tests of agents: a real server, stock clients for named users, and a scripted model. See plugin.py."""
