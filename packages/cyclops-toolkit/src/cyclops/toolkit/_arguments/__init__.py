"""A tool's parameters: their JSON Schema, and the validation of arguments against it."""
