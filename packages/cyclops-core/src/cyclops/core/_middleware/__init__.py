"""The built-in middleware, one a file. They use only public names, as a user's would."""
