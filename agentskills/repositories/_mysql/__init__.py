"""Skills in AgentScope Java's MySQL tables."""
