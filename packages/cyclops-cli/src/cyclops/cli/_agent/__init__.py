"""Building an agent from the options, with its tools, workspace and checks."""
