"""Limits that the client and the server share."""

MAX_MESSAGE_BYTES = 64 * 2**20
TOO_LARGE = "a message over the limit of 64 MiB"
