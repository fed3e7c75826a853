"""Functions of tensors as graphs: tracing them, improving them, and running them."""
