"""The texture generator as a module."""

import copy
import inspect
from collections.abc import Iterator, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from kiii_torch import arguments
from kiii_torch.texture import printed
from kiii_torch.texture.animation import check_loop, loop_plans
from kiii_torch.texture.inputs import Window, check_image, checked_window, working_type
from kiii_torch.texture.palettes import palette_colours
from kiii_torch.texture.plans import RenderPlan, plan_texture
from kiii_torch.texture.receptors import FAMILIES
from kiii_torch.texture.rendering import eager, render, render_into
from kiii_torch.texture.series import USUAL_UPDATES, numbered_texture

MAX_START = 2**62
USUAL_DIFFERENCE = 0.3

_check_image = eager(check_image)
_render_into = eager(render_into, recursive=False)  # Compile one block, not the unrolled loop.


class TextureGenerator(nn.Module):
    """The olfactory texture model of Zhang, Li and Freeman (2008).

    Twenty sine nodes run at every pixel on its position, its grey value and noise. Each weight
    and threshold is `offset + span * L`, where L follows the logistic map, one step an image.
    The module has no state, and works on the device of the seed image.

    Args:
        seed: Chooses the endless series of textures.
        tileable: Make each image join up with itself on all four sides.
        palette: 'mixed' changes with each image. Otherwise the name of a palette or of a
            matplotlib colour map, or two to eight colours from dark to light in one string, such
            as '0f2140,teal,gold'. 'm1' gives the three outputs of the network, the M1 nodes, as
            one grey image in each channel.
        layout: 'mixed' takes 'flow', 'ikat', 'weave', 'marble' and 'damask' in turn. 'plain'
            gives the receptors x and y as they are, like the paper.
        feature_size: 2 makes the features twice as large.
        angle: Turns the texture anticlockwise, in degrees. In a tile only the waves turn.
        sweeps: How often the network is updated for an image. Each update adds detail, and many
            give static.
        noise: The strength of the smooth input noise, which bends the pattern.
        grain: The amplitude of input noise that is independent at each pixel. Try 0.1.
        influence: How strongly the seed image shows. Its grey value, times this, goes to the
            third receptor, and also lightens and darkens the palette.
        calibrate: Scale the seed image's input so that it shows about equally in every texture.
            False leaves the receptor's weights as the logistic map gives them.
        frequency: The a of the activation sin(a u).
        rate: The a of the logistic map, in [3.57, 4].
        span: The range of the weights and thresholds, the b of Eq. 3.
        offset: The least weight or threshold, the c of Eq. 3.
        variations: The (number, difference) of each call of `vary` that led to this generator.
        as_printed: Follow the paper to the letter, with pixel coordinates, noise at each pixel,
            one update an image, and the state carried from image to image. It gives the M1 outputs,
            and takes only `seed`, `noise`, `frequency`, `rate`, `span` and `offset`.
        block: How many pixels are computed at a time. It changes only speed and memory.

    Example:
        >>> plain = torch.full((1, 48, 64), 0.5)
        >>> TextureGenerator(seed=3, palette="delft")(plain, frames=2).shape
        torch.Size([2, 3, 48, 64])
    """

    def __init__(
        self,
        seed: int = 0,
        tileable: bool = False,
        *,
        palette: str = "mixed",
        layout: str = "mixed",
        feature_size: float = 1.0,
        angle: float = 0.0,
        sweeps: int = USUAL_UPDATES,
        noise: float = 1.0,
        grain: float = 0.0,
        influence: float = 1.0,
        calibrate: bool = True,
        frequency: float = 1.0,
        rate: float = 4.0,
        span: float = 3.0,
        offset: float = -2.0,
        variations: Sequence[tuple[int, float]] = (),
        as_printed: bool = False,
        block: int | None = None,
    ) -> None:
        super().__init__()
        switches = {"tileable": tileable, "calibrate": calibrate, "as_printed": as_printed}
        for name, value in switches.items():
            if not isinstance(value, bool):
                raise TypeError(f"{name} must be True or False, not {value!r}.")
        if not isinstance(palette, str):
            raise TypeError(f"palette must be one string, such as 'm1', not {palette!r}.")
        if palette not in ("mixed", "m1"):
            palette_colours(palette)
        if layout not in ("mixed", *FAMILIES):
            raise ValueError(
                f"layout must be mixed or one of {', '.join(FAMILIES)}, not {layout!r}."
            )
        self.seed = arguments.whole("seed", seed, 0, 2**64 - 1)
        self.tileable, self.palette, self.layout = tileable, palette, layout
        self.calibrate, self.as_printed = calibrate, as_printed
        self.feature_size = arguments.real("feature_size", feature_size, 0.001, 1000)
        self.angle = arguments.real("angle", angle)
        self.sweeps = arguments.whole("sweeps", sweeps, 2, 32)
        self.noise = arguments.real("noise", noise, 0, 100)
        self.grain = arguments.real("grain", grain, 0, 100)
        self.influence = arguments.real("influence", influence, -100, 100)
        self.frequency = arguments.real("frequency", frequency, 0.01, 100)
        self.rate = arguments.real("The logistic rate", rate, 3.57, 4)
        self.span = arguments.real("span", span, -100, 100)
        self.offset = arguments.real("offset", offset, -100, 100)
        self.block = block if block is None else arguments.whole("block", block)
        if not all(isinstance(pair, Sequence) and len(pair) == 2 for pair in variations):
            raise TypeError(f"variations must be (number, difference) pairs, not {variations!r}.")
        self.variations = tuple(_checked_variation(*variation) for variation in variations)
        if as_printed:
            printed.check_settings(changed_settings(self))

    def extra_repr(self) -> str:
        return f"seed={self.seed}, palette={self.palette!r}, layout={self.layout!r}"

    def forward(
        self, image: Tensor, frames: int = 1, start: int = 0, window: Window | None = None
    ) -> Tensor:
        """Make images `start` to `start + frames - 1` of the series, at the seed image's size.

        Args:
            image: The seed image, (1 or 3, H, W) in [0, 1], or a batch of them. It may be plain.
            frames: How many images to make from each seed image.
            start: The number of the first. Skipping ahead takes no time.
            window: The (top, left, height, width) of the endless texture that fills the image.
                By default the shorter side shows one unit, or part of one if under 128 pixels.

        Returns:
            (frames, 3, H, W) in [0, 1], or (batch, frames, 3, H, W) for a batch.
        """
        frames = arguments.whole("frames", frames, 1, 10**6)
        start = arguments.whole("start", start, 0, MAX_START)
        _check_image(image, frames)
        seeds = image.unbind() if image.ndim == 4 else [image]
        if self.as_printed:
            out = self._printed(seeds, frames, start, window)
            return out if image.ndim == 4 else out[0]
        window = checked_window(window, image)
        plans = (self._plan(number, window, image) for number in range(start, start + frames))
        if image.requires_grad and torch.is_grad_enabled():
            rows = [[render(plan, seed) for seed in seeds] for plan in plans]
            out = torch.stack([torch.stack(pictures) for pictures in zip(*rows)])
        else:
            out = _empty_pictures(image, len(seeds), frames)
            for plan, pictures in zip(plans, out.unbind(1)):
                for seed, picture in zip(seeds, pictures):
                    _render_into(picture, plan, seed, self.block)
        return out if image.ndim == 4 else out[0]

    @eager
    def _plan(self, number: int, window: Window, image: Tensor) -> RenderPlan:
        texture = numbered_texture(self, number)
        return plan_texture(self, texture, window, image.shape[-2:], working_type(image))

    @eager
    def _printed(
        self, seeds: Sequence[Tensor], frames: int, start: int, window: Window | None
    ) -> Tensor:
        series = (
            printed.printed_images(self, seed, working_type(seed), start, frames, window)
            for seed in seeds
        )
        return torch.stack([torch.stack(list(images)) for images in series])

    def animate(
        self,
        image: Tensor,
        frames: int = 120,
        start: int = 0,
        window: Window | None = None,
        *,
        count: int = 1,
    ) -> Tensor:
        """Make a closed loop, in which one texture flows or several morph into each other.

        The first frame is image `start` of the series. Every step changes the picture about
        equally, and so does the step from the last frame to the first. No gradients are kept.

        Args:
            image: The seed image, (1 or 3, H, W) in [0, 1], or a batch of them. It may be plain.
            frames: The length of the loop. More frames give slower motion.
            start: The number of the first texture.
            window: The part of the texture to show, as in `forward`.
            count: How many consecutive textures the loop passes through. Allow 40 frames or more
                for each.

        Returns:
            (frames, 3, H, W) in [0, 1], or (batch, frames, 3, H, W) for a batch.

        Example:
            >>> TextureGenerator().animate(torch.full((1, 32, 32), 0.5), frames=20).shape
            torch.Size([20, 3, 32, 32])
        """
        check_loop(self, frames, count)
        check_image(image, frames)
        seeds = image.unbind() if image.ndim == 4 else [image]
        out = _empty_pictures(image, len(seeds), frames)
        for seed, loop in zip(seeds, out):
            for index, frame in enumerate(
                self.iter_frames(seed, frames, start, window, count=count)
            ):
                loop[index] = frame
        return out if image.ndim == 4 else out[0]

    def iter_frames(
        self,
        image: Tensor,
        frames: int = 120,
        start: int = 0,
        window: Window | None = None,
        *,
        count: int = 1,
    ) -> Iterator[Tensor]:
        """The frames of `animate` one at a time, for a loop that is too long to hold in memory.

        It takes the arguments of `animate`, but only one seed image, and yields (3, H, W) tensors.
        """
        check_loop(self, frames, count)
        start = arguments.whole("start", start, 0, MAX_START)
        check_image(image)
        if image.ndim == 4:
            raise ValueError("iter_frames takes one seed image, (channels, H, W), and no batch.")
        image, window = image.detach(), checked_window(window, image)
        textures = [numbered_texture(self, number) for number in range(start, start + count)]

        def picture(plan: RenderPlan) -> Tensor:
            out = _empty_pictures(image)
            render_into(out, plan, image, self.block)
            return out

        return map(picture, loop_plans(self, textures, window, image, working_type(image), frames))

    def vary(self, number: int, difference: float = USUAL_DIFFERENCE) -> Self:
        """A generator whose every image is a variation of this one's, in the same style.

        A variation keeps the layout, the feature size and the colours, and moves the weights and
        the smooth noise. It can be varied in its turn.

        Args:
            number: Chooses one of the endless variations.
            difference: From 0, which changes nothing, to 1, which leaves a loose likeness.

        Example:
            >>> plain, generator = torch.full((1, 32, 32), 0.5), TextureGenerator()
            >>> like_image_27 = [generator.vary(n)(plain, start=27)[0] for n in range(4)]
        """
        if self.as_printed:
            raise ValueError("The model as printed has no variations. Try another seed.")
        varied = copy.deepcopy(self)
        varied.variations = (*self.variations, _checked_variation(number, difference))
        return varied


_DEFAULTS = {name: p.default for name, p in inspect.signature(TextureGenerator).parameters.items()}


def settings_of(generator: TextureGenerator) -> dict[str, Any]:
    """All the arguments that make this generator again."""
    return {name: getattr(generator, name) for name in _DEFAULTS}


def changed_settings(generator: TextureGenerator) -> dict[str, Any]:
    """Those that differ from their defaults."""
    return {name: v for name, v in settings_of(generator).items() if v != _DEFAULTS[name]}


def _checked_variation(number: int, difference: float) -> tuple[int, float]:
    number = arguments.whole("The number of a variation", number, 0, MAX_START)
    return number, arguments.real("difference", difference, 0, 1)


def _empty_pictures(image: Tensor, *counts: int) -> Tensor:
    return working_type(image).new_empty((*counts, 3, *image.shape[-2:]))
