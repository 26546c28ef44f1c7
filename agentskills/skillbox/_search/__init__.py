"""Finding skills by their names and descriptions."""
