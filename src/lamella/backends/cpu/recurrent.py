"""Adapters for the recurrent ops."""
