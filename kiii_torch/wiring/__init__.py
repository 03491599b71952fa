"""K-sets as data: nodes, the links between them, and the hierarchy from K0 to KIII."""

from kiii_torch.wiring.bulb import BULB_DEFAULTS, BULB_WIRING
from kiii_torch.wiring.graph import NOISE, RECEPTOR, Link, Node, Wiring
from kiii_torch.wiring.kiii import KIII_WIRING, KIIIParams, kii_links

__all__ = [
    "BULB_DEFAULTS",
    "BULB_WIRING",
    "KIII_WIRING",
    "NOISE",
    "RECEPTOR",
    "KIIIParams",
    "Link",
    "Node",
    "Wiring",
    "kii_links",
]
