"""Values that tools and agents exchange: content blocks, files and JSON data."""
