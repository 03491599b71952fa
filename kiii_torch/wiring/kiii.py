"""The KIII network of Obayashi, Suda, Kuremoto and Mabu (2016): its wiring and Table I."""

from dataclasses import dataclass
from typing import Self

from kiii_torch.wiring.graph import NOISE, RECEPTOR, Link, Node, Wiring


@dataclass(frozen=True, kw_only=True)
class KIIIParams:
    """Table I of Obayashi et al. (2016), in lower case, with its misprints corrected.

    ``w_xy`` is the signed weight from population y to population x, and a final ``l`` marks a
    lateral weight. ``k_pr`` and ``k_mr`` are the input gains. The rates ``a`` and ``b`` are in
    1/ms, and the time constants ``t1_s`` to ``t4_e`` of the four delay lines in ms.
    """

    a: float = 0.22
    b: float = 0.72
    q_p: float = 1.824
    q_ob: float = 5.0
    q_aon: float = 5.0
    q_pc: float = 5.0
    k_pr: float = 20.0
    k_mr: float = 3.0
    # Periglomerular layer and olfactory bulb
    w_ppl: float = 0.9
    w_mp: float = 0.779
    w_mml: float = 2.5
    w_ggl: float = -1.0
    w_mm: float = 1.5
    w_mg: float = -2.063
    w_gm: float = 2.323
    w_gg: float = -2.445
    # Anterior olfactory nucleus
    w_em: float = 1.3
    w_ee: float = 1.202
    w_ei: float = -1.426
    w_ie: float = 1.372
    w_ii: float = -1.571
    # Prepyriform cortex
    w_am: float = 1.7
    w_aa: float = 0.823
    w_ab: float = -1.938
    w_ba: float = 1.947
    w_bb: float = -2.354
    w_cb: float = -1.3
    w_bc: float = 1.187
    # Delayed feedback
    w_gd1: float = 0.5
    w_pd2: float = 4.0
    w_id3: float = 0.5
    w_gd4: float = 4.0
    t1_s: float = 20.0
    t1_e: float = 10.0
    t2_s: float = 26.0
    t2_e: float = 15.0
    t3_s: float = 25.0
    t3_e: float = 12.0
    t4_s: float = 39.0
    t4_e: float = 24.0

    def __post_init__(self) -> None:
        KIII_WIRING.check(vars(self))

    @classmethod
    def eeg(cls) -> Self:
        """Our fit to the EEG of an olfactory bulb: aperiodic rest, and a gamma burst for a sniff.

        Use it with ``noise=Noise()``, an input of 0 at rest, and odours of about 1.
        """
        return cls(
            k_pr=89.1,
            k_mr=13.5,
            w_ppl=0.416,
            w_mp=0.86,
            w_mml=1.83,
            w_ggl=-1.2,
            w_mm=3.19,
            w_mg=-6.64,
            w_gm=0.765,
            w_gg=-3.82,
            w_em=2.41,
            w_ee=0.373,
            w_ei=-0.841,
            w_ie=1.45,
            w_ii=-0.586,
            w_am=0.605,
            w_aa=1.23,
            w_ab=-4.73,
            w_ba=0.727,
            w_bb=-1.02,
            w_cb=-1.67,
            w_bc=0.376,
            w_gd1=0.417,
            w_pd2=0.808,
            w_id3=0.285,
            w_gd4=0.801,
            t1_s=19.1,
            t1_e=23.9,
            t2_s=14.3,
            t2_e=56,
            t3_s=24.4,
            t3_e=14.7,
            t4_s=49.3,
            t4_e=25.9,
        )


def kii_links(excitatory: str, inhibitory: str) -> list[Link]:
    """The ten links of a KII block: for ("M", "G"), those among M1, M2, G1 and G2."""
    e1, e2, i1, i2 = (letter + number for letter in (excitatory, inhibitory) for number in "12")
    sources = {e1: (e2, i1, i2), e2: (e1, i1), i1: (e1, e2, i2), i2: (e1, i1)}
    return [
        Link(target, source, f"w_{target[:-1]}{source[:-1]}".lower())
        for target in sources
        for source in sources[target]
    ]


KIII_WIRING = Wiring(
    nodes=[
        Node("P", "q_p"),
        *(Node(name, "q_ob") for name in ("M1", "M2", "G1", "G2")),
        *(Node(name, "q_aon", central=True) for name in ("E1", "E2", "I1", "I2")),
        *(Node(name, "q_pc", central=True) for name in ("A1", "A2", "B1", "B2", "C")),
        *(
            Node(f"D{i}", None, central=True, rates=(f"t{i}_s", f"t{i}_e"), delay=True)
            for i in (1, 2, 3, 4)
        ),
    ],
    links=[
        # Periglomerular layer and olfactory bulb
        Link("P", RECEPTOR, "k_pr"),
        Link("P", "P", "w_ppl", "lateral"),
        Link("M1", RECEPTOR, "k_mr"),
        Link("M1", "P", "w_mp"),
        Link("M1", "M1", "w_mml", "plastic"),
        Link("G1", "G1", "w_ggl", "lateral"),
        *kii_links("M", "G"),
        # Anterior olfactory nucleus
        Link("E1", "M1", "w_em"),
        Link("E1", NOISE),
        *kii_links("E", "I"),
        # Prepyriform cortex
        Link("A1", "M1", "w_am"),
        *kii_links("A", "B"),
        Link("C", "B1", "w_cb"),
        Link("B1", "C", "w_bc"),
        # Delayed feedback: into each delay line, and out of it
        *(Link("D1", "E1"), Link("G1", "D1", "w_gd1")),
        *(Link("D2", "E1"), Link("P", "D2", "w_pd2")),
        *(Link("D3", "A1"), Link("I1", "D3", "w_id3")),
        *(Link("D4", "C"), Link("G1", "D4", "w_gd4")),
    ],
    output="M1",
)
