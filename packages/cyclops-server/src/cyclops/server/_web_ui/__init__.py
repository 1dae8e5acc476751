"""The JSON routes behind the web UI, whose files are in `static/`."""
