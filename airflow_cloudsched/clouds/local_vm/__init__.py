"""The processes that stand in for a machine. They use the agent and the standard library only."""
