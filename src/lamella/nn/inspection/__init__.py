"""A model as a table, as a drawing, and its peak memory."""
