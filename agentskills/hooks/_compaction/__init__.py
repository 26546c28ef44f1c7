"""Keeping requests within a model's context window."""
