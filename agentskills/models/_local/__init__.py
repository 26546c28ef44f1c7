"""The embedded model: its weights, its server process and its adapter."""
