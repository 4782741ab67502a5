"""Lamella for PyTorch's users: the back end of `torch.compile`, and models in and out."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["Report", "explain"]

if TYPE_CHECKING:
    from lamella.torch.report import Report, explain
else:

    def __getattr__(name):
        """On first use, since the back end must load with any release of PyTorch."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        import_module(f"{__name__}.releases").require_served()
        return getattr(import_module(f"{__name__}.report"), name)
