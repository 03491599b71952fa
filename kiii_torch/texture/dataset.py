"""Labelled textures for pre-training."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils.data import Dataset

from kiii_torch import arguments
from kiii_torch.texture import chaos, layouts
from kiii_torch.texture.generator import TextureGenerator
from kiii_torch.texture.inputs import default_window, image_size
from kiii_torch.texture.painting import paint_blocks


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
        self.generator = TextureGenerator(**options)

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        index = range(self.length)[index]
        label, generator = index % len(self.classes), self.generator
        family = chaos.stream(generator.seed, "class", label)
        variables, layout = chaos.orbit(family, generator.rate, 1)[0], generator._layout(label)
        field = layouts.draw_field(family, layout, generator.noise)

        random = chaos.stream(generator.seed, "item", index)
        palette = generator._palette(int(random.integers(2**31)))
        design = generator._design(variables, field, palette)
        variables += self.jitter * random.uniform(-1, 1, len(variables))
        noise = layouts.draw_noise(random, layout, generator.noise)
        design = design._replace(field=design.field._replace(noise=noise))
        top, left = generator.feature_size * random.random(2)
        _, _, height, width = default_window(*self.size)
        zoom = 2 ** random.uniform(-0.25, 0.25)

        image = torch.empty(3, *self.size, dtype=torch.float32)
        plain = image.new_tensor(0.5).expand(1, *self.size)
        window = top, left, zoom * height, zoom * width
        plan = generator._plan(variables, design, random, window, plain)
        paint_blocks(plan, plain, image, generator.block)
        return (
            self.transform(image) if self.transform else image,
            self.target_transform(label) if self.target_transform else label,
        )
