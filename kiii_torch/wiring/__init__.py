"""K-sets as data: nodes, the links between them, and the KIII of the papers."""

from kiii_torch.wiring.graph import NOISE, RECEPTOR, Link, Node, Wiring
from kiii_torch.wiring.kiii import KIII_WIRING, KIIIParams

__all__ = ["KIII_WIRING", "NOISE", "RECEPTOR", "KIIIParams", "Link", "Node", "Wiring"]
