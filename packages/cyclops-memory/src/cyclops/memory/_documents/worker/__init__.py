"""What runs in the conversion worker. It imports nothing of Cyclops, so that it starts quickly."""
