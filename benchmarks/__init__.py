"""Speed against a peer in the same run. See `python -m benchmarks --help`."""
