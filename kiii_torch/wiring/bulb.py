"""The channel of a bulb that is trained by gradients: a KII, a slow P node, and a read-out node."""

from kiii_torch.wiring.graph import RECEPTOR, Link, Node, Wiring
from kiii_torch.wiring.kiii import KIIIParams, kii_links

_KII = ("M1", "M2", "G1", "G2")

BULB_WIRING = Wiring(
    nodes=[*map(Node, _KII), Node("P", rates=("a_p", "r")), Node("Y", None, rates=("r", "r"))],
    links=[
        Link("M1", RECEPTOR, "k"),
        *kii_links("M", "G"),
        Link("P", RECEPTOR, "k_p"),
        *(Link("Y", source, f"w_y{source.lower()}") for source in (*_KII, "P", RECEPTOR)),
    ],
    output="Y",
)

# With Table I's weights and q, a driven KII is chaotic and its gradients grow without bound. With
# these it is a damped resonator, whose period at rest is BULB_PERIOD frames.
BULB_PERIOD = 15.4
BULB_DEFAULTS = dict.fromkeys(BULB_WIRING.parameters, 0.0) | {
    "a": KIIIParams.a,
    "b": KIIIParams.b,
    "a_p": 0.1,
    "r": 1.2,
    "q": 1.0,
    "k": 2.0,
    "k_p": 1.0,
    "w_mm": 0.5,
    "w_mg": -1.5,
    "w_gm": 1.5,
    "w_gg": -1.0,
}
