"""A process that runs one service for the clients of a pool."""
