"""What crosses a socket between processes. `docs/wire-format.md` specifies it."""
