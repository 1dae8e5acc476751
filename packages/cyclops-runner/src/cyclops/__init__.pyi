# Lets pyright find this package in an editable install: see docs/contributing.md. Keep it empty.
