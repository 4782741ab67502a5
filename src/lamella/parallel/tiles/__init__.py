"""Runs a program on a sample that is too large for it, a tile at a time, with the same results.

Ranks hold their shares at once, and tiles take turns, but the same rules say which cells meet.
"""
