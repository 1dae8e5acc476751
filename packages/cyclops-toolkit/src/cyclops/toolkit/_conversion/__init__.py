"""Turning HTML and PDF into text, for the web tools and for documents."""
