"""Train a small network with and without RandomTextureBlend, and test it on corrupted images.

python training/texture_augmentation.py --data "[mnist5k.npz, orl_faces.npz]"
"""

from itertools import product
from pathlib import Path

import numpy as np
import torch
from jsonargparse import auto_cli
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
from torchvision.transforms import v2

from kiii_torch.texture import RandomTextureBlend

STRENGTHS = ((0.1, 0.4), (0.3, 0.7))
GROUP = 8  # This many images of a batch share one call of the augmentation.


def blend_with(draw):
    """The rule of `RandomTextureBlend`, with `draw()` in place of the texture."""

    def make(strength, p):
        def blend(images):
            return images.lerp(draw(), np.interp(torch.rand(()), (0, 1), strength))

        return v2.RandomApply([blend], p)

    return make


AUGMENTATIONS = {
    "none": None,
    "blend with plain grey": blend_with(lambda: torch.rand(())),
    "blend with 1/f noise": blend_with(lambda: pink_noise(1)),
    "`RandomTextureBlend`": RandomTextureBlend,
}
CORRUPTIONS = {
    "noise": lambda x: x + 0.2 * torch.randn_like(x),
    "impulses": lambda x: torch.where(torch.rand_like(x) < 0.1, torch.rand_like(x).round(), x),
    "blur": v2.GaussianBlur(9, 1.5),
    "low contrast": lambda x: 0.35 + 0.3 * x,
    "stripes": lambda x: x.lerp((torch.arange(SIDE) // 2 % 2).float(), 0.3),
    "occlusion": lambda x: torch.stack([v2.RandomErasing(1, (0.1, 0.2))(image) for image in x]),
}


def accuracies(training_set, test_set, augmentation, strength, learning_rate, steps, seed):
    """Train a network, and return its accuracy on clean images and under each corruption."""
    torch.manual_seed(seed)
    classifier = nn.Linear(WIDTHS[-1] * (SIDE // 8) ** 2, int(training_set[1].max()) + 1)
    model = nn.Sequential(convolutional_network(), nn.Flatten(), classifier)
    blend = augmentation(strength, p=0.5) if augmentation else nn.Identity()
    train(
        model,
        *training_set,
        steps,
        learning_rate,
        lambda batch: torch.cat([blend(group) for group in batch.split(GROUP)]),
    )
    torch.manual_seed(seed)  # Every augmentation is tested on the same corrupted images.
    images, labels = test_set
    versions = [images, *(corrupt(images).clamp(0, 1) for corrupt in CORRUPTIONS.values())]
    with torch.no_grad():
        return [(model(x).argmax(1) == labels).float().mean().item() for x in versions]


def main(
    data: tuple[Path, ...] = (),
    seeds: int = 5,
    steps: int = 300,
    learning_rates: tuple[float, ...] = (0.002, 0.008),
) -> None:
    """Print the accuracy on clean and corrupted test images after each augmentation.

    Half of the training images are blended. The strength and the learning rate are chosen with
    seed 0, on a fifth of the training images. The tables come from the seeds that follow.

    Args:
        data: .npz files of grey images `X`, labels `y`, and `split`, which is 1 for test images.
            By default the task is scikit-learn's digits.
        seeds: How many times each network is trained.
        steps: The number of batches of 64.
        learning_rates: The peak learning rates to choose from.
    """
    for task, (training_set, test_set) in load_tasks(data).items():
        held_out = torch.arange(len(training_set[0])) % 5 == 4
        fitting, validation = (
            [part[rows] for part in training_set] for rows in (~held_out, held_out)
        )
        rows = {}
        for name, augmentation in AUGMENTATIONS.items():
            trials = {
                settings: np.mean(
                    accuracies(fitting, validation, augmentation, *settings, steps, 0)
                )
                for settings in product(STRENGTHS if augmentation else [None], learning_rates)
            }
            best = max(trials, key=trials.get)
            print(f"{task}, {name}: strength {best[0]}, rate {best[1]}", flush=True)
            runs = (
                accuracies(training_set, test_set, augmentation, *best, steps, seed)
                for seed in range(1, seeds + 1)
            )
            rows[name] = [[clean, np.mean(rest), *rest] for clean, *rest in runs]
        print_table(task, ["clean", "corrupted, mean", *CORRUPTIONS], rows)


if __name__ == "__main__":
    auto_cli(main)
