"""Units of length, as files spell them."""

_MILLIMETRES = {
    ("pm", "picometer"): 1e-9,
    ("å", "angstrom"): 1e-7,
    ("nm", "nanometer"): 1e-6,
    ("um", "µm", "μm", "\\u00b5m", "\\u03bcm", "micron", "micrometer"): 1e-3,
    ("mm", "millimeter"): 1.0,
    ("cm", "centimeter"): 10.0,
    ("inch",): 25.4,
    ("m", "meter"): 1e3,
    ("km", "kilometer"): 1e6,
}


def millimetres(unit: object) -> float | None:
    """None for what is no known length."""
    name = str(unit).strip().lower().replace("metre", "meter").removesuffix("s")
    return next((size for names, size in _MILLIMETRES.items() if name in names), None)
