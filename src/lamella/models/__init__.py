"""Well-known networks, each a short function to call or to copy, and the loading of weights."""

from lamella.models.cosmo_flow import cosmoflow
from lamella.models.events import event_net
from lamella.models.resnets import resnet, resnet_names
from lamella.models.sets import deep_sets, particle_net, particle_transformer
from lamella.models.tcns import tcn
from lamella.models.unets import unet
from lamella.models.vits import vit
from lamella.models.weights import load_weights

__all__ = [
    "cosmoflow",
    "deep_sets",
    "event_net",
    "load_weights",
    "particle_net",
    "particle_transformer",
    "resnet",
    "resnet_names",
    "tcn",
    "unet",
    "vit",
]
