"""The CUDA backend. Importing it needs the cu13 extra."""
