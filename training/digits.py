"""A KIII between two linear layers: python training/digits.py --config configs/digits.yaml"""

from digit_loop import compare
from jsonargparse import auto_cli
from torch import nn

from kiii_torch import KIIIFeatures


def main(
    channels: int = 16,
    seeds: int = 5,
    epochs: int = 40,
    lr: float = 0.01,
    batch_size: int = 64,
    device: str = "cpu",
) -> None:
    """Train on the digits with the network, with it bypassed, and as a logistic regression."""

    def around(layer, width):
        return nn.Sequential(nn.Linear(64, channels), layer, nn.Linear(width, 10))

    models = {
        "KIIIFeatures": lambda: around(layer := KIIIFeatures(channels), layer.out_features),
        "bypassed (sigmoid)": lambda: around(nn.Sigmoid(), channels),
        "logistic regression": lambda: nn.Linear(64, 10),
    }
    compare(models, seeds, epochs, lr, batch_size, device)


if __name__ == "__main__":
    auto_cli(main)
