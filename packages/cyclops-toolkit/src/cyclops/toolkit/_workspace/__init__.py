"""The rules of a workspace, which the file tools, the data tools and the shell share."""
