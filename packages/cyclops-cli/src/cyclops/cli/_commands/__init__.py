"""One module for each command. Each imports the framework only once it runs, so help is quick."""
