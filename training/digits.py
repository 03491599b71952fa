"""A KIII between two linear layers: python training/digits.py --config configs/digits.yaml"""

import statistics

import torch
from jsonargparse import auto_cli
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

from kiii_torch import KIIIFeatures


def accuracy(build, seed, epochs, lr, batch_size, device):
    """The test accuracy of a new model, after training on 75% of scikit-learn's digits."""
    X, y = load_digits(return_X_y=True)
    parts = train_test_split(X.astype("float32") / 16, y, random_state=0, stratify=y)
    X, X_test, y, y_test = (torch.tensor(part, device=device) for part in parts)
    torch.manual_seed(seed)
    model = build().to(device)
    optimiser = torch.optim.Adam(model.parameters(), lr)
    for _ in range(epochs):
        for rows in torch.randperm(len(X)).split(batch_size):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(X[rows]), y[rows]).backward()
            optimiser.step()
    with torch.no_grad():
        return 100 * (model(X_test).argmax(1) == y_test).float().mean().item()


def main(
    channels: int = 16,
    seeds: int = 5,
    epochs: int = 40,
    lr: float = 0.01,
    batch_size: int = 64,
    device: str = "cpu",
) -> None:
    """Train on the digits with the network, with it bypassed, and as a logistic regression.

    Args:
        channels: The number of channels of the KIII.
        seeds: The number of times that each model is trained.
        epochs: The number of passes over the training data.
        lr: The learning rate of Adam.
        batch_size: The number of samples in a step.
        device: The device to train on.
    """

    def between_linear_layers(layer, width):
        return nn.Sequential(nn.Linear(64, channels), layer, nn.Linear(width, 10))

    models = {
        "KIIIFeatures": lambda: between_linear_layers(
            layer := KIIIFeatures(channels), layer.out_features
        ),
        "bypassed (sigmoid)": lambda: between_linear_layers(nn.Sigmoid(), channels),
        "logistic regression": lambda: nn.Linear(64, 10),
    }
    for name, build in models.items():
        scores = [accuracy(build, seed, epochs, lr, batch_size, device) for seed in range(seeds)]
        print(f"{name:<20}{statistics.mean(scores):.1f}%  ({min(scores):.1f} to {max(scores):.1f})")


if __name__ == "__main__":
    auto_cli(main)
