"""Which columns are the components of a four-vector, by the names that the field gives them."""

import re
from collections.abc import Iterator, Sequence

#: The column of each component: some of pt, eta, phi, px, py, pz, mass and energy.
FourVector = dict[str, str]

_SPELLINGS = {
    "pt": ("pt", "et", "met"),
    "eta": ("eta",),
    "phi": ("phi",),
    "px": ("px",),
    "py": ("py",),
    "pz": ("pz",),
    "mass": ("mass", "m"),
    "energy": ("energy", "e"),
}
COMPONENTS = tuple(_SPELLINGS)
_POLAR, _CARTESIAN = ("pt", "eta", "phi"), ("px", "py", "pz")
_UNIT = re.compile(r"\s*[*/]\s*[\d.]+(e[+-]?\d+)?\s*$|\s*\([kmgt]ev\)\s*$")
_FILLED = re.compile(r"fill\(([^(),]*),[^(),]*\)")
_SELECTOR = re.compile(r"\[[^][]*]")


def of_objects(names: Sequence[str]) -> FourVector | None:
    """The fullest four-vector among the columns of a collection. It may be only a direction."""
    families = list(_families(names).values())
    found = max(filter(None, map(_vector, families)), key=len, default=None)
    if found and not found.keys() & {"pt", "px", "energy"}:  # As with pt beside deta and dphi.
        sizes = (family["pt"] for family in families if "pt" in family)
        if size := next((name for name in sizes if _plain(name).endswith("pt")), None):
            return {"pt": size, **found}
    return found


def of_numbers(names: Sequence[str]) -> list[FourVector]:
    """Those among single numbers, such as MET_pt and MET_phi."""
    found: list[FourVector] = []
    vectors = filter(None, map(_vector, _families(names).values()))
    for vector in sorted(vectors, key=len, reverse=True):
        taken = {name for other in found for name in other.values()}
        if vector.keys() & {"pt", "px"} and taken.isdisjoint(vector.values()):
            found.append(vector)
    return found


def _families(names: Sequence[str]) -> dict[tuple[str, str], FourVector]:
    """The names that differ only in a component's spelling, by what is before and after that.

    Many a name has an "e" or an "m" in it, but only a family with an azimuth is ever used.
    """
    families: dict[tuple[str, str], FourVector] = {}
    plain = {name: _plain(name) for name in sorted(names, key=len)}
    for component, spellings in _SPELLINGS.items():
        for spelling in spellings:
            for name, text in plain.items():
                for key in _around(text, spelling):
                    families.setdefault(key, {}).setdefault(component, name)
    return families


def _around(text: str, spelling: str) -> Iterator[tuple[str, str]]:
    for found in re.finditer(spelling, text):
        yield text[: found.start()], text[found.end() :]
    if spelling == "met" and text.endswith(spelling):  # It is the pt of met_phi.
        yield text, ""


def _plain(name: str) -> str:
    """Its letters and digits, less any selection of objects and unit. Other formulas have none."""
    text, count = name.lower(), 1
    while count:
        text, count = _SELECTOR.subn(lambda found: _index(found[0]), text)
    text = _UNIT.sub("", _FILLED.sub(r"\1", text))
    return re.sub(r"[\W_]", "", text) if re.fullmatch(r"[\w. ]+", text) else ""


def _index(selector: str) -> str:
    """Jet_pt[0] and Jet_pt[1] are of two objects."""
    return selector[1:-1] if selector[1:-1].isdecimal() else ""


def _vector(family: FourVector) -> FourVector | None:
    cartesian = {"px", "py"} <= family.keys()
    if not cartesian and "phi" not in family:
        return None
    polar, straight = ([key for key in keys if key in family] for keys in (_POLAR, _CARTESIAN))
    keys = straight if cartesian and len(straight) > len(polar) else polar
    keys = keys if "phi" in keys else straight
    # With no direction along the beam, the energy says nothing of the mass.
    usable = ["mass", "energy"] if {"eta", "pz"} & set(keys) else []
    usable = usable if {"pt", "px"} & set(keys) else usable[1:]
    return {key: family[key] for key in keys + [key for key in usable if key in family][:1]}
