"""K-sets as data: nodes, the links between them, and the hierarchy from K0 to KIII."""

from kiii_torch.wiring.graph import NOISE, RECEPTOR, Link, Node, Wiring
from kiii_torch.wiring.kiii import KIII_WIRING, KIIIParams, kii_links

__all__ = ["KIII_WIRING", "NOISE", "RECEPTOR", "KIIIParams", "Link", "Node", "Wiring", "kii_links"]
