"""The work in XLA's instructions. `models/xla.py` makes cost models of it."""
