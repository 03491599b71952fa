"""A KIII as a recurrent layer: python training/sequences.py --config configs/sequences.yaml

Each digit arrives as eight rows, and is classified from the final state alone.
"""

from digit_loop import compare
from jsonargparse import auto_cli
from torch import nn

from kiii_torch import KIII


class Reader(nn.Module):
    """Rows -> receptors between -1 and 0 -> `memory` -> classes."""

    def __init__(self, channels, memory, width):
        super().__init__()
        self.encode = nn.Sequential(nn.Unflatten(1, (8, 8)), nn.Linear(8, channels), nn.Sigmoid())
        self.memory, self.decode = memory, nn.Linear(width, 10)

    def forward(self, images):
        receptors = self.encode(images) - 1
        if self.memory is None:
            return self.decode(receptors.mean(1))
        _, state = self.memory(receptors)
        return self.decode(state.x if isinstance(self.memory, KIII) else state[0][0])


def main(
    channels: int = 32,
    dt: float = 2.0,
    trainable: tuple[str, ...] = ("lateral", "a", "b"),
    seeds: int = 5,
    epochs: int = 40,
    lr: float = 0.01,
    batch_size: int = 64,
    device: str = "cpu",
) -> None:
    """Train with a KIII, with a mean over time in its place, and with an LSTM."""

    def kiii():
        net = KIII(channels, dt=dt, plastic=True, trainable=trainable)
        return Reader(channels, net, net.initial_state(1).x.shape[1])

    models = {
        "KIII": kiii,
        "bypassed (mean)": lambda: Reader(channels, None, channels),
        "LSTM": lambda: Reader(channels, nn.LSTM(channels, channels, batch_first=True), channels),
    }
    compare(models, seeds, epochs, lr, batch_size, device)


if __name__ == "__main__":
    auto_cli(main)
