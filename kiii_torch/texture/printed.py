"""The algorithm of section 3 of Zhang, Li and Freeman (2008), as it is printed."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from kiii_torch.precision import matmul
from kiii_torch.texture.inputs import SeedRows, Window, luma
from kiii_torch.texture.logistic import keyed_random, variables_of
from kiii_torch.texture.nodes import DRIVEN, GROUPS, NODES, RECEPTOR, split_parameters
from kiii_torch.texture.series import parameters_of

if TYPE_CHECKING:
    from kiii_torch.texture.generator import TextureGenerator

# The settings that have a meaning in this form of the model.
_APPLICABLE = ("seed", "noise", "frequency", "rate", "span", "offset", "as_printed")
_MAX_PIXELS = 2**22  # Every pixel keeps 20 states, and an update takes 1 GB at this size.
_MAX_START = 10_000  # Every earlier image has to be computed.


def check_settings(changed: dict[str, Any]) -> None:
    """Raise an error if this form of the model would ignore a setting that has been changed."""
    for name, value in changed.items():
        if name not in _APPLICABLE and (name, value) != ("palette", "m1"):
            raise ValueError(f"The model as printed has no {name}. Leave out {name}={value!r}.")


def printed_images(
    settings: "TextureGenerator",
    image: SeedRows,
    like: Tensor,
    start: int,
    count: int,
    window: Window | None,
) -> Iterator[Tensor]:
    """The three M1 outputs of `count` consecutive images, each as (3, H, W) in [0, 1].

    The input is x and y in pixels and the grey value from 0 to 255, plus uniform noise. Each image
    is one update of Eq. 4 with new weights, from the state that the image before it left.
    """
    _, height, width = image.shape
    if window is not None:
        raise ValueError("The model as printed works in pixels, and takes no window.")
    if height * width > _MAX_PIXELS or start > _MAX_START:
        raise ValueError(
            "The model as printed keeps every pixel's state from image 0 on, so it takes at most "
            f"{_MAX_PIXELS:,} pixels and a start of {_MAX_START:,}."
        )
    grey = 255 * luma(image[:, :].to(like))
    ys, xs = (torch.arange(side).to(grey) for side in (height, width))
    triples = torch.stack([*torch.meshgrid(xs, ys, indexing="xy"), grey]).flatten(1)

    def images() -> Iterator[Tensor]:
        state = grey.new_zeros(len(NODES), height * width)
        for number in range(start + count):
            variables = variables_of(settings.seed, settings.rate, number)
            parameters = split_parameters(parameters_of(settings, variables))
            gains, thresholds, weights = map(grey.new_tensor, parameters)
            noise = keyed_random(settings.seed, "printed", number).uniform(-1, 1, triples.shape)
            receptors = triples + settings.noise * grey.new_tensor(noise)
            total = matmul(weights, state).sub_(thresholds[:, None])
            total[:DRIVEN] += gains[:, None] * receptors[RECEPTOR]
            state = total.sin()
            if number >= start:
                yield state[:GROUPS].view(GROUPS, height, width) / 2 + 0.5

    return images()
