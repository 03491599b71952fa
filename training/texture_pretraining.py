"""Pre-train a small network on textures or on 1/f noise, and probe its features linearly.

python training/texture_pretraining.py --data "[mnist5k.npz, orl_faces.npz]"
"""

from copy import deepcopy
from functools import partial
from pathlib import Path

import numpy as np
import torch
from jsonargparse import auto_cli
from sklearn.linear_model import RidgeClassifierCV
from sklearn.preprocessing import StandardScaler
from texture_learning import (
    SIDE,
    WIDTHS,
    convolutional_network,
    load_tasks,
    pink_noise,
    print_table,
    train,
)
from torch import nn
from torch.nn import functional as F
from torch.optim.swa_utils import update_bn
from torchvision.transforms import v2

from kiii_torch import TextureDataset


def textures(classes, items, seed, feature_size):
    """The items of `TextureDataset` in grey. In every source, item i has the class i % classes."""
    data = TextureDataset(
        classes * items,
        classes,
        SIDE,
        transform=v2.Grayscale(),
        seed=seed,
        feature_size=feature_size,
    )
    return torch.stack([image for image, _ in data])


def noise_by_spectrum(classes, items, seed):
    """A class is one slope, stretch and direction of the spectrum. Each item is fresh noise."""
    spectra = np.random.default_rng(seed).uniform((0.5, 1, 0), (2, 4, np.pi), (classes, 3))
    return torch.stack([pink_noise(items, SIDE, *s) for s in spectra.tolist()], 1).flatten(0, 1)


def noise_by_image(classes, items, seed):
    """A class is one 1/f image. Its items are random crops of it, with changes of contrast."""
    crop = v2.Compose([v2.RandomResizedCrop(SIDE, (0.2, 0.6)), v2.ColorJitter(0.4, 0.4)])
    originals = pink_noise(classes, 2 * SIDE)
    return torch.stack([crop(image) for _ in range(items) for image in originals])


# Each source of images has two forms, and the better one is chosen along with the learning rate.
SOURCES = {
    "`TextureDataset`": {
        f"feature_size={size}": partial(textures, feature_size=size) for size in (1.0, 0.5)
    },
    "1/f noise": {"classes by spectrum": noise_by_spectrum, "classes by image": noise_by_image},
}


def pretrain(images, classes, steps, learning_rate):
    """The network, after it has learned to classify the images from its mean last layer."""
    network = convolutional_network()
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(WIDTHS[-1], classes)
    labels = torch.arange(len(images)) % classes
    train(nn.Sequential(network, *head), images, labels, steps, learning_rate)
    return network


@torch.no_grad()
def features(network, images):
    """The last three layers, each pooled to between 512 and 576 features."""
    layers, x = [], network[0](images)
    for block, side in zip(network[1:], (4, 3, 2)):
        x = block(x)
        layers.append(F.adaptive_avg_pool2d(x, side))
    return layers


def ridge_scores(task, train_features, test_features):
    """The leave-one-out and test accuracy of ridge, at the penalty that is best by the former."""
    (_, train_labels), (_, test_labels) = task
    scaler, ridge = StandardScaler(), RidgeClassifierCV(np.logspace(-1, 4, 6), scoring="accuracy")
    ridge.fit(scaler.fit_transform(train_features.flatten(1).double()), train_labels.numpy())
    unseen = scaler.transform(test_features.flatten(1).double())
    return ridge.best_score_, ridge.score(unseen, test_labels.numpy())


def probe(network, task):
    """The `ridge_scores` of the layer that is best by leave-one-out accuracy.

    Each layer is tried with the network's own batch statistics, and with those of the task.
    """
    (train_images, _), (test_images, _) = task
    adapted = deepcopy(network)
    update_bn([train_images], adapted)
    results = [
        ridge_scores(task, *layer)
        for model in (network.eval(), adapted.eval())
        for layer in zip(features(model, train_images), features(model, test_images))
    ]
    return max(results, key=lambda result: result[0])


def main(
    data: tuple[Path, ...] = (),
    seeds: int = 5,
    classes: int = 200,
    items: int = 50,
    steps: int = 800,
    learning_rates: tuple[float, ...] = (0.001, 0.004, 0.016),
) -> None:
    """Print the test accuracy of a linear probe after each kind of pre-training.

    Settings are chosen with seed 0, by leave-one-out accuracy on the tasks' training images. The
    table comes from the seeds that follow.

    Args:
        data: .npz files of grey images `X`, labels `y`, and `split`, which is 1 for test images.
            By default the task is scikit-learn's digits.
        seeds: How many times each network is trained, each time on new images.
        classes: The number of classes to pre-train on.
        items: The number of images in each class.
        steps: The number of batches of 64.
        learning_rates: The peak learning rates to choose from.
    """
    tasks = load_tasks(data)

    def scores(network):
        return np.array([probe(network, task) for task in tasks.values()]).T

    def random_network(seed):
        torch.manual_seed(seed)
        return convolutional_network()

    def trained_networks(source, seed, rates):
        torch.manual_seed(seed)
        images = source(classes, items, seed)
        return (pretrain(images, classes, steps, rate) for rate in rates)

    final_seeds = range(1, seeds + 1)
    rows = {
        "no network: pixels": [[ridge_scores(t, t[0][0], t[1][0])[1] for t in tasks.values()]],
        "none: random weights": [scores(random_network(seed))[1] for seed in final_seeds],
    }
    for name, forms in SOURCES.items():
        trials = {}
        for form, source in forms.items():
            for rate, network in zip(learning_rates, trained_networks(source, 0, learning_rates)):
                trials[form, rate] = scores(network)[0].mean()
                print(f"{name}, {form}, rate {rate}: {trials[form, rate]:.2%}", flush=True)
        form, rate = max(trials, key=trials.get)
        rows[f"{name}, {form}, rate {rate}"] = [
            scores(*trained_networks(forms[form], seed, [rate]))[1] for seed in final_seeds
        ]
    print_table("pre-training", tasks, rows)


if __name__ == "__main__":
    auto_cli(main)
