"""Labelled textures for pre-training."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils.data import Dataset

from kiii_torch import arguments
from kiii_torch.texture.generator import TextureGenerator
from kiii_torch.texture.inputs import default_window, image_size
from kiii_torch.texture.logistic import keyed_random, orbit
from kiii_torch.texture.plans import plan_texture
from kiii_torch.texture.receptors import draw_noise
from kiii_torch.texture.rendering import render_into
from kiii_torch.texture.series import draw_keys, draw_texture, layout_at, palette_at


class TextureDataset(Dataset[tuple[Any, int]]):
    """Pairs of a (3, H, W) texture in [0, 1] and its class, made when they are asked for.

    A class is one set of weights in one layout. Its items differ in window, noise, palette and
    small changes of weight. An item depends only on the settings and its index, and item
    10**15 costs what item 0 does.

    Args:
        length: How many items there are. A shuffling DataLoader keeps a list of this length.
        classes: How many classes. Item i has the label i % classes.
        size: The side of an item, or its (height, width).
        jitter: The most by which an item's logistic variables differ from its class's.
        transform: Applied to each image.
        target_transform: Applied to each label.
        **options: For `TextureGenerator`, such as `seed` and `palette`.

    Attributes:
        classes: The labels, as a range.
        generator: The `TextureGenerator` that holds the options.

    Example:
        >>> image, label = TextureDataset(classes=10, size=32)[25]
        >>> image.shape, label
        (torch.Size([3, 32, 32]), 5)
    """

    def __init__(
        self,
        length: int = 1_000_000,
        classes: int = 1000,
        size: int | Sequence[int] = 224,
        *,
        jitter: float = 0.02,
        transform: Callable[[torch.Tensor], Any] | None = None,
        target_transform: Callable[[int], Any] | None = None,
        **options: Any,
    ) -> None:
        self.length = arguments.whole("length", length, 1, 2**63 - 1)
        self.classes = range(arguments.whole("classes", classes, 1, 2**63 - 1))
        self.size = image_size(size)
        self.jitter = arguments.real("jitter", jitter, 0, 1)
        self.transform, self.target_transform = transform, target_transform
        if options.get("as_printed"):
            raise ValueError("The model as printed has no classes. Leave out as_printed.")
        # The seed image is plain, so calibrating its influence would only take time.
        options["calibrate"] = False
        self.generator = TextureGenerator(**options)

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        index = range(self.length)[index]
        label, generator = index % len(self.classes), self.generator
        shared = keyed_random(generator.seed, "class", label)
        random = keyed_random(generator.seed, "item", index)
        variables, layout = orbit(shared, generator.rate, 1)[0], layout_at(generator, label)
        palette = palette_at(generator, int(random.integers(2**31)))
        texture = draw_texture(generator, shared, variables, layout, palette)

        variables = texture.variables + self.jitter * random.uniform(-1, 1, len(variables))
        field = texture.field._replace(noise=draw_noise(random, layout, generator.noise))
        top, left = generator.feature_size * random.random(2)
        zoom, (_, _, height, width) = 2 ** random.uniform(-0.25, 0.25), default_window(*self.size)
        texture = texture._replace(variables=variables, field=field, keys=draw_keys(random))

        image = torch.empty(3, *self.size, dtype=torch.float32)
        plain = image.new_tensor(0.5).expand(1, *self.size)
        plan = plan_texture(
            generator, texture, (top, left, zoom * height, zoom * width), self.size, plain
        )
        render_into(image, plan, plain, generator.block)
        return (
            self.transform(image) if self.transform else image,
            self.target_transform(label) if self.target_transform else label,
        )
