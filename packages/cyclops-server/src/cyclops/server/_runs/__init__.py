"""Starting, following, steering and stopping runs, whichever client asks."""
