"""The layers of a model that came from PyTorch. Nothing here imports PyTorch."""
