"""A model's outputs in inference mode, from arrays, data frames and data sets."""
