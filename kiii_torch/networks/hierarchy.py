"""Freeman's hierarchy of K-sets, ready wired."""

from typing import Any

from kiii_torch.networks.kset import KSet
from kiii_torch.wiring import KIII_WIRING, KIIIParams


class KIII(KSet):
    """Freeman's model of the olfactory system, as in Obayashi et al. (2016): 5 n + 13 nodes.

    Each channel has P, M1, M2, G1 and G2. The central nodes are E1, E2, I1, I2, A1, A2, B1, B2, C
    and the delay lines D1 to D4. The output is M1, and the plastic link joins M1 to M1.

    Args:
        channels: The number of receptors, n.
        params: Table I. None is the paper's.
        **options: The keywords of `KSet`: dt, max_step, method, noise, plastic, trainable, backend.
    """

    def __init__(self, channels: int, params: KIIIParams | None = None, **options: Any) -> None:
        if params is not None and not isinstance(params, KIIIParams):
            raise TypeError(
                f"params must be a KIIIParams, as in KIIIParams(w_mg=-2.0): {params!r}."
            )
        super().__init__(KIII_WIRING, channels, vars(params or KIIIParams()), **options)

    @property
    def params(self) -> KIIIParams:
        """The values now in force, trained ones included."""
        return KIIIParams(**{name: self.value(name).item() for name in self.wiring.parameters})
