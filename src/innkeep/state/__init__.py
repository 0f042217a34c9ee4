"""What agents keep between turns: the state store, and workflow state."""
