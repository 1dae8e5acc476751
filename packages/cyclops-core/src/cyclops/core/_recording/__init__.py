"""`recording=`: saving a run's model calls, and answering a later run from them."""
