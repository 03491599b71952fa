"""Freeman's hierarchy of K-sets, ready wired."""

from collections.abc import Mapping
from typing import Any

from kiii_torch.networks.kset import KSet
from kiii_torch.wiring import KIII_WIRING, KIIIParams, lower

Changes = Mapping[str, float] | None

_LSTM_KEYWORDS = {"hidden_size", "num_layers", "batch_first", "dropout", "bidirectional"}


def _refuse_lstm_arguments(params: object, options: Mapping[str, Any]) -> None:
    if isinstance(params, int) or options.keys() & _LSTM_KEYWORDS:
        raise TypeError(
            "A K-set has as many outputs as inputs, and one layer. For a recurrent layer with the "
            "arguments of nn.LSTM, use BulbRNN(input_size, hidden_size, num_layers)."
        )


def _changed(
    defaults: dict[str, float], params: Changes, options: Mapping[str, Any]
) -> dict[str, float]:
    _refuse_lstm_arguments(params, options)
    if params is not None and not isinstance(params, Mapping):
        raise TypeError(f"params must be a dict of the values to change, not {params!r}.")
    return {**defaults, **(params or {})}


class K0(KSet):
    """One population, X, in each channel: a second-order filter with the rates a and b.

    Args:
        channels: The number of sets. The plastic link joins X to X, with the weight ``w_l``.
        params: Changes to a=0.22, b=0.72, q=5, the input gain k=1, and w_l=0.
        **options: The keywords of `KSet`. Central noise goes to every X.

    Example:
        >>> response = K0(dt=0.1).present(torch.ones(1, 1), duration=50)
        >>> round(response[0, -1, 0].item(), 3)  # It follows a step without overshoot.
        1.0
    """

    def __init__(self, channels: int = 1, params: Changes = None, **options: Any) -> None:
        super().__init__(
            lower.K0_WIRING, channels, _changed(lower.K0_DEFAULTS, params, options), **options
        )


class KI(KSet):
    """Two populations of one sign, X1 and X2, that drive each other. X1 is input and output.

    A single set rests stably at zero while ``w_12 * w_21 < 1``. Negative weights make it an
    inhibitory KI.

    Args:
        channels: The number of sets. The plastic link joins X1 to X1, with the weight ``w_l``.
        params: Changes to those of `K0`, and to w_12=0.9 (from X2 to X1) and w_21=0.9.
        **options: The keywords of `KSet`. Central noise goes to every X1.

    Example:
        >>> net = KI(params={"w_12": 1.2, "w_21": 1.2})
        >>> _, state = net(torch.ones(1, 10, 1))
        >>> bool(net.present(torch.zeros(1, 1), state=state)[0, -1] > 1)  # It stays excited.
        True
    """

    def __init__(self, channels: int = 1, params: Changes = None, **options: Any) -> None:
        super().__init__(
            lower.KI_WIRING, channels, _changed(lower.KI_DEFAULTS, params, options), **options
        )


class KII(KSet):
    """An oscillator of an excitatory KI (M1, M2) and an inhibitory one (G1, G2).

    A layer of them is the olfactory bulb of the `KIII`. M1 is input and output.

    Args:
        channels: The number of sets. The plastic link joins M1 to M1, with the weight ``w_mml``.
        params: Changes to a, b, q and k, as in `K0`, and to w_mm, w_mg, w_gm, w_gg, w_mml and
            w_ggl, which start as in `KIIIParams`.
        **options: The keywords of `KSet`. Central noise goes to every M1.

    Example:
        >>> sheet = KII(20 * 30, coupling={"w_mml": lattice(20, 30)})
        >>> sheet.present(torch.rand(1, 600), duration=50).shape
        torch.Size([1, 50, 600])
    """

    def __init__(self, channels: int = 1, params: Changes = None, **options: Any) -> None:
        values = _changed(lower.KII_DEFAULTS, params, options)
        super().__init__(lower.KII_WIRING, channels, values, **options)


class KIII(KSet):
    """Freeman's model of the olfactory system, as in Obayashi et al. (2016): 5 n + 13 nodes.

    Each channel has P, M1, M2, G1 and G2. The central nodes are E1, E2, I1, I2, A1, A2, B1, B2, C
    and the delay lines D1 to D4. The output is M1, and the plastic link joins M1 to M1.

    Args:
        channels: The number of receptors, n.
        params: The weights, rates and gains. The default is Table I of the paper.
        **options: The keywords of `KSet`, such as dt, noise, plastic, trainable and coupling.

    Example:
        >>> net = KIII(16, noise=Noise(seed=0))
        >>> m1, state = net(torch.zeros(2, 500, 16))  # Half a second without an odour
        >>> m1.shape, state.x.shape
        (torch.Size([2, 500, 16]), torch.Size([2, 93]))
    """

    def __init__(self, channels: int, params: KIIIParams | None = None, **options: Any) -> None:
        _refuse_lstm_arguments(params, options)
        if params is not None and not isinstance(params, KIIIParams):
            raise TypeError(
                f"params must be a KIIIParams, as in KIIIParams(w_mg=-2.0): {params!r}."
            )
        super().__init__(KIII_WIRING, channels, vars(params or KIIIParams()), **options)

    @property
    def params(self) -> KIIIParams:
        """The values now in force, trained ones included."""
        if self.rows > 1 or self.per_channel:
            raise ValueError(
                "Each channel, or each row of a sweep, has its own values. Use .value(name)."
            )
        return KIIIParams(**{name: self.value(name).item() for name in self.wiring.parameters})
