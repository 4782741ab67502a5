"""The converters, by family. Importing a file enters its ops into the table."""

from lamella.aten.converters import (  # noqa: F401
    activations,
    arithmetic,
    convolutions,
    norms,
    products,
    reductions,
    sizes,
    views,
)
