"""The parts of a saved pipeline. `docs/saved-pipelines.md` specifies the format."""
