"""The passes, each of which takes a program and gives another that computes the same."""
