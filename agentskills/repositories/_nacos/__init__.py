"""Skills in a Nacos server."""
