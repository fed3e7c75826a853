"""Limits that a service and the wire format share, so that what one takes the other can carry."""

MAX_OPERANDS = 2000
"""A lane's command has room for twice as many words, and a number takes two."""
MAX_NAME = 200
