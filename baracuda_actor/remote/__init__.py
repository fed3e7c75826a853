"""A client of other processes, and what both ends of a connection share."""
