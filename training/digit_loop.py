"""The data and the plain Adam loop that digits.py and sequences.py share."""

import statistics

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn


def accuracy(build, seed, epochs, lr, batch_size, device):
    """Train a new model on three quarters of scikit-learn's digits, and test it on the rest."""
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


def compare(models, seeds, *settings):
    """Print each model's test accuracy over some seeds."""
    for name, build in models.items():
        scores = [accuracy(build, seed, *settings) for seed in range(seeds)]
        print(f"{name:<20}{statistics.mean(scores):.1f}%  ({min(scores):.1f} to {max(scores):.1f})")
