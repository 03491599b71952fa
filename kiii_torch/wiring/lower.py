"""The K-sets below the KIII. With more than one channel, each is a laterally coupled layer."""

from kiii_torch.wiring.graph import NOISE, RECEPTOR, Link, Node, Wiring
from kiii_torch.wiring.kiii import KIIIParams, kii_links

_TABLE = KIIIParams()
_NODE = {"a": _TABLE.a, "b": _TABLE.b, "q": _TABLE.q_ob, "k": 1.0}


def _entry(node: str, lateral: str) -> list[Link]:
    """What reaches a set from outside it: the input, the noise, and the other channels."""
    return [Link(node, RECEPTOR, "k"), Link(node, NOISE), Link(node, node, lateral, "plastic")]


K0_WIRING = Wiring([Node("X")], _entry("X", "w_l"), output="X")
K0_DEFAULTS = _NODE | {"w_l": 0.0}

KI_WIRING = Wiring(
    nodes=[Node("X1"), Node("X2")],
    links=[*_entry("X1", "w_l"), Link("X1", "X2", "w_12"), Link("X2", "X1", "w_21")],
    output="X1",
)
KI_DEFAULTS = K0_DEFAULTS | {"w_12": 0.9, "w_21": 0.9}

KII_WIRING = Wiring(
    nodes=[Node(name) for name in ("M1", "M2", "G1", "G2")],
    links=[*_entry("M1", "w_mml"), Link("G1", "G1", "w_ggl", "lateral"), *kii_links("M", "G")],
    output="M1",
)
KII_DEFAULTS = _NODE | {
    name: getattr(_TABLE, name) for name in ("w_mm", "w_mg", "w_gm", "w_gg", "w_mml", "w_ggl")
}
