"""Models that turn texts into vectors, for the search over skills."""
