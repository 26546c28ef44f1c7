"""Skills in a git repository."""
