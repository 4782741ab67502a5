"""Well-known networks, each a short function to call or to copy, and the loading of weights."""

from lamella.models._cosmoflow import cosmoflow
from lamella.models._resnet import resnet, resnet_names
from lamella.models._tcn import tcn
from lamella.models._unet import unet
from lamella.models._weights import load_weights

__all__ = ["cosmoflow", "load_weights", "resnet", "resnet_names", "tcn", "unet"]
