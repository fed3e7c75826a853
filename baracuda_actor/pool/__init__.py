"""Worker processes, the supervisor that keeps them going, and the daemon that offers them."""
