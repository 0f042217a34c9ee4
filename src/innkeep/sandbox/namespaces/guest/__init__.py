"""Code that runs inside sandboxes, on the agent's interpreter: Python 3.10 or later, standard library only."""
