"""`cyclops fix`: editing a clone, and delivering the result."""
