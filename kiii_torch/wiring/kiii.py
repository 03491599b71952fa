"""The KIII network of Obayashi, Suda, Kuremoto and Mabu (2016): its wiring and Table I."""

from dataclasses import dataclass
from typing import Self

from kiii_torch.wiring.graph import NOISE, RECEPTOR, Link, Node, Wiring


@dataclass(frozen=True, kw_only=True)
class KIIIParams:
    """The parameters of a `KIII`. The defaults are Table I of Obayashi et al. (2016), corrected.

    ``w_xy`` is the signed weight from population y to population x, and a final ``l`` marks a
    lateral weight. ``k_pr`` and ``k_mr`` are the input gains. The rates ``a`` and ``b`` are in
    1/ms, and the time constants ``t1_s`` to ``t4_e`` of the four delay lines in ms. ``q_p``,
    ``q_ob``, ``q_aon`` and ``q_pc`` are the upper limits of the sigmoid in the periglomerular
    layer, the olfactory bulb, the anterior nucleus and the prepyriform cortex.

    Example:
        >>> KIII(4, KIIIParams(w_mg=-2.5)).params.w_mg
        -2.5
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
        """Parameters that give the EEG of an olfactory bulb. They are our fit, not Freeman's.

        With ``noise=Noise()`` and no input, M1 is aperiodic, and its spectrum falls about as 1/f².
        An input of about 1 on some channels gives a burst in the gamma band, which ends with the
        input. ``training/olfaction_search.py`` has the search.

        Example:
            >>> net = KIII(16, KIIIParams.eeg(), noise=Noise(seed=0))
            >>> m1, _ = net(torch.zeros(1, 5000, 16))
            >>> round(analysis.spectrum(m1[:, 500:]).mean().slope(4, 100).item())
            -2
        """
        return cls(
            k_pr=19.0, k_mr=1.53, w_ppl=0.339, w_mp=3.5, w_mml=1.06, w_ggl=-0.422,
            w_mm=0.85, w_mg=-8.1, w_gm=0.226, w_gg=-1.22,
            w_em=0.25, w_ee=0.243, w_ei=-1.08, w_ie=0.0986, w_ii=-2.64,
            w_am=0.546, w_aa=0.409, w_ab=-1.21, w_ba=4.68, w_bb=-4.31, w_cb=-0.738, w_bc=5.87,
            w_gd1=2.5, w_pd2=1.53, w_id3=0.0902, w_gd4=1.4,
            t1_s=4.62, t1_e=3.31, t2_s=5.48, t2_e=3.27, t3_s=12.6, t3_e=44.1, t4_s=10.1, t4_e=1.39,
        )  # fmt: skip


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
