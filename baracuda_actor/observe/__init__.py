"""Looking into a running service. Nothing here waits, or calls CUDA."""
