"""Layers that only rearrange elements, so that one type of layer can follow another."""
