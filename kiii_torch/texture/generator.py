"""The texture generator as a module."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from kiii_torch import arguments
from kiii_torch.texture import chaos, layouts, palettes
from kiii_torch.texture.circuit import GROUPS, Circuit, assemble
from kiii_torch.texture.design import Design, compose, tones
from kiii_torch.texture.inputs import Window, check, checked_window, default_window
from kiii_torch.texture.painting import LANES, Plan, paint, paint_blocks

_SWEEPS = 4


def _eager(function: Callable[..., Any], recursive: bool = True) -> Callable[..., Any]:
    """`torch.compiler.disable`, without importing the compiler for those who never compile."""

    @wraps(function)
    def wrapper(*args: Any) -> Any:
        compiling = torch.compiler.is_compiling()
        return (torch.compiler.disable(function, recursive) if compiling else function)(*args)

    return wrapper


_check = _eager(check)
_paint_blocks = _eager(paint_blocks, recursive=False)  # Compile one block, not the unrolled loop.


def _dtype(image: Tensor) -> torch.dtype:
    return torch.promote_types(image.dtype, torch.float32)


class TextureGenerator(nn.Module):
    """The olfactory texture model of Zhang, Li and Freeman (2008).

    Twenty sine nodes run at every pixel on its position, its grey value and noise. Each weight
    and threshold is `offset + span * L`, where L follows the logistic map, one step an image.
    The module has no state, and works on the device of the seed image.

    Args:
        seed: Chooses the endless series of textures.
        tileable: Make each image join up with itself on all four sides.
        palette: 'mixed' changes with each image. Otherwise the name of a palette or of a
            matplotlib colour map, or four hex colours from dark to light. 'm1' gives the three
            M1 outputs themselves, a grey image in each channel.
        layout: 'mixed' takes 'flow', 'ikat', 'weave', 'marble' and 'damask' in turn. 'plain'
            gives the receptors x and y as they are, like the paper.
        feature_size: 2 makes the features twice as large.
        sweeps: Updates of the network for an image. Each adds detail, and many give static.
        noise: The strength of the smooth input noise, which bends the pattern.
        grain: The amplitude of input noise that is independent at each pixel. Try 0.1.
        influence: How strongly the seed image shows. Its grey value, times this, goes to the
            third receptor, and also lightens and darkens the palette.
        frequency: The a of the activation sin(a u).
        rate: The a of the logistic map, in [3.57, 4].
        span: The b of Eq. 3.
        offset: The c of Eq. 3.
        block: Pixels computed at a time, in whole rows. It changes only speed and memory.
    """

    def __init__(
        self,
        seed: int = 0,
        tileable: bool = False,
        *,
        palette: str = "mixed",
        layout: str = "mixed",
        feature_size: float = 1.0,
        sweeps: int = _SWEEPS,
        noise: float = 1.0,
        grain: float = 0.0,
        influence: float = 1.0,
        frequency: float = 1.0,
        rate: float = 4.0,
        span: float = 3.0,
        offset: float = -2.0,
        block: int | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(tileable, bool):
            raise TypeError(f"tileable must be True or False, not {tileable!r}.")
        if not isinstance(palette, str):
            raise TypeError(f"palette must be one string, such as 'm1', not {palette!r}.")
        if palette not in ("mixed", "m1"):
            palettes.colours(palette)
        if layout not in ("mixed", *layouts.LAYOUTS):
            raise ValueError(
                f"layout must be mixed or one of {', '.join(layouts.LAYOUTS)}, not {layout!r}."
            )
        self.seed = arguments.whole("seed", seed, 0, 2**64 - 1)
        self.tileable, self.palette, self.layout = tileable, palette, layout
        self.feature_size = arguments.real("feature_size", feature_size, 0.001, 1000)
        self.sweeps = arguments.whole("sweeps", sweeps, 2, 32)
        self.noise = arguments.real("noise", noise, 0, 100)
        self.grain = arguments.real("grain", grain, 0, 100)
        self.influence = arguments.real("influence", influence, -100, 100)
        self.frequency = arguments.real("frequency", frequency, 0.01, 100)
        self.rate = arguments.real("The logistic rate", rate, 3.57, 4)
        self.span = arguments.real("span", span, -100, 100)
        self.offset = arguments.real("offset", offset, -100, 100)
        self.block = block if block is None else arguments.whole("block", block)

    def extra_repr(self) -> str:
        return f"seed={self.seed}, palette={self.palette!r}, layout={self.layout!r}"

    def forward(
        self, image: Tensor, frames: int = 1, start: int = 0, window: Window | None = None
    ) -> Tensor:
        """Make images `start` to `start + frames - 1` of the series, at the seed image's size.

        Args:
            image: The seed, (1 or 3, H, W) in [0, 1], or a batch of them. It may be plain.
            frames: How many images to make from each seed image.
            start: The number of the first. Skipping ahead takes no time.
            window: The (top, left, height, width) of the endless texture that fills the image.
                By default the shorter side shows one unit, or part of one if under 128 pixels.

        Returns:
            (frames, 3, H, W) in [0, 1], or (batch, frames, 3, H, W) for a batch.
        """
        frames = arguments.whole("frames", frames, 1, 10**6)
        start = arguments.whole("start", start, 0, 2**62)
        _check(image, frames)
        window = default_window(*image.shape[-2:]) if window is None else checked_window(window)
        seeds = image.unbind() if image.ndim == 4 else [image]
        plans = (self._numbered(number, window, image) for number in range(start, start + frames))
        if image.requires_grad and torch.is_grad_enabled():
            rows = [[paint(plan, seed) for seed in seeds] for plan in plans]
            out = torch.stack([torch.stack(pictures) for pictures in zip(*rows)])
        else:
            out = image.new_empty((len(seeds), frames, 3, *image.shape[-2:]), dtype=_dtype(image))
            for plan, pictures in zip(plans, out.unbind(1)):
                for seed, picture in zip(seeds, pictures):
                    _paint_blocks(plan, seed, picture, self.block)
        return out if image.ndim == 4 else out[0]

    def _circuit(self, variables: np.ndarray, sweeps: int) -> Circuit:
        return assemble(self.offset + self.span * variables, self.frequency, sweeps)

    def _design(self, variables: np.ndarray, field: layouts.Field, palette: str) -> Design:
        """The zoom suits the usual sweeps, so that others change the detail and not the size."""
        return compose(self._circuit(variables, _SWEEPS), field, palette, self.feature_size)

    def _layout(self, turn: int) -> str:
        names = layouts.MIXED if self.layout == "mixed" else [self.layout]
        return names[turn % len(names)]

    def _palette(self, turn: int) -> str:
        names = palettes.MIXED if self.palette == "mixed" else [self.palette]
        return names[turn % len(names)]

    @_eager
    def _numbered(self, number: int, window: Window, image: Tensor) -> Plan:
        random, turn = chaos.stream(self.seed, "image", number), number + 7 * self.seed
        variables = chaos.variables(self.seed, self.rate, number)
        field = layouts.draw_field(random, self._layout(turn), self.noise)
        design = self._design(variables, field, self._palette(turn))
        return self._plan(variables, design, random, window, image)

    def _plan(
        self,
        variables: np.ndarray,
        design: Design,
        random: np.random.Generator,
        window: Window,
        image: Tensor,
    ) -> Plan:
        like = image.new_empty(0, dtype=_dtype(image))
        circuit = self._circuit(variables, self.sweeps)
        top, left, height, width = window
        tile = (height, width) if self.tileable else None
        ys, xs = ((np.arange(count) + 0.5) / count for count in image.shape[-2:])
        factors = layouts.factors(design.field, circuit, top + height * ys, left + width * xs, tile)
        rows, columns = map(like.new_tensor, factors)
        gains = circuit.gains.reshape(2, GROUPS, 1)
        return Plan(
            rows=rows,
            columns=nn.functional.pad(columns, (0, -len(xs) % LANES)),
            influence=like.new_tensor(self.influence * gains * [[0], [0], [1]]).view(-1, 1),
            grain=like.new_tensor(self.grain * gains) if self.grain else None,
            keys=like.new_tensor(random.integers(2**62, size=GROUPS), dtype=torch.int64),
            layers=circuit.tensors(like),
            inks=tones(circuit, design, 1.5 * self.feature_size, tile, self.influence, like),
            tileable=self.tileable,
        )
