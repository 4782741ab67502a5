"""Adapters for the activations."""
