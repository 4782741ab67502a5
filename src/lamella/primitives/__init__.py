"""The ops, a module per family: shape rule, NumPy meaning and gradient side by side."""
