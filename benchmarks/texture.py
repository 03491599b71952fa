"""The speed and memory of the texture generator: python benchmarks/texture.py"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import torch
from jsonargparse import auto_cli
from PIL import Image
from timing import best, header, row
from torch.utils.data import DataLoader

from kiii_torch import TextureDataset, TextureGenerator
from kiii_torch.texture.nodes import NODES, active_nodes

RSS_PER_MEGABYTE = 1e6 if sys.platform == "darwin" else 1e6 / 1024


def plain(size):
    return torch.full((1, size, size), 0.5)


def sines(count, seconds):
    """The time of `count` sines, in the cache and with no allocation, at its best block size."""
    times = []
    for block in (2**16, 2**18):
        x, out = torch.empty(block).uniform_(-6, 6), torch.empty(block)
        times.append(best(partial(torch.sin, x, out=out), seconds / 3) * count / block)
    return min(times)


def extra_memory(size):
    """In a new process: the rise in peak memory for one image in MB, less the image itself."""
    generator, image = TextureGenerator(tileable=True), plain(size)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    output = generator(image).nbytes / 1e6
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / RSS_PER_MEGABYTE - output


def through_loader(size, workers, items, seconds):
    """Items a second through a DataLoader."""
    loader = DataLoader(
        TextureDataset(items, size=size), 32, num_workers=workers, persistent_workers=workers > 0
    )
    return items / best(lambda: sum(len(labels) for _, labels in loader), seconds, runs=1)


def through_command(flags):
    """The seconds and the peak MB of `kiii texture`, with its start-up."""
    with tempfile.TemporaryDirectory() as folder:
        Image.radial_gradient("L").resize((4000, 3000)).save(Path(folder) / "photo.jpg")
        command = [sys.executable, "-m", "kiii_torch", "texture", *flags.split()]
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise subprocess.CalledProcessError(status, command)
        return time.perf_counter() - start, usage.ru_maxrss / RSS_PER_MEGABYTE


def module_speeds(size, count, seconds, compiled):
    generator, image = TextureGenerator(), plain(size)
    used, every = sum(map(len, active_nodes(generator.sweeps))), len(NODES) * generator.sweeps
    header(
        f"{size} x {size}", "ms", f"over its own {used} sines a pixel", f"over all nodes' {every}"
    )
    for name, module in (("colour", generator), ("M1 outputs", TextureGenerator(palette="m1"))):
        cost = best(partial(module, image), seconds)
        row(name, 1000 * cost, *(cost / sines(n * image.numel(), seconds) for n in (used, every)))

    header(f"route, {torch.get_num_threads()} threads", "side", "images/s")
    item_size = size * 7 // 16
    for side in (size // 8, item_size, size, 4 * size):
        row("module", side, 4 / best(partial(generator, plain(side), 4), seconds))
    row("angle=30", size, 4 / best(partial(TextureGenerator(angle=30), image, 4), seconds))
    if compiled:
        row("torch.compile", size, 4 / best(partial(torch.compile(generator), image, 4), seconds))
    for name, textures in (("flow", 1), ("morph", 2)):
        animate = partial(generator.animate, image, count, count=textures)
        row(f"animate, {name}", size, count / best(animate, seconds, runs=1))
    for workers in (0, 2):
        speed = through_loader(item_size, workers, 2 * count, seconds)
        row(f"DataLoader, {workers} workers", item_size, speed)


def main(
    size: int = 512,
    count: int = 120,
    large: int = 16384,
    seconds: float = 1.0,
    compiled: bool = True,
    processes: bool = True,
) -> None:
    """Print the speed and memory of the module and of the command.

    Args:
        size: The side of most images, at least 8.
        count: How many files or frames are made at a time, at least 2.
        large: The side of the image that the command writes to measure its memory. The module
            gets half of it.
        seconds: The least time for each measurement.
        compiled: Measure `torch.compile` too.
        processes: Make the measurements that need new processes: the command, and memory.
    """
    if processes:  # These come first, because a process inherits its parent's peak memory.
        header("kiii texture, with start-up", "s", "peak MB")
        loops = [f"--size {size} --frames {count} --out a.{end}" for end in ("gif", "webp", "apng")]
        for flags in (
            f"--size {size} --out a.png",
            f"--size {size} --count {count}",
            *loops,
            f"--size {size} --frames {5 * count} --out a.gif",
            f"--size {large} --out a.png",
            f"--size {large} --out a.png --image photo.jpg",
        ):
            row(f"`{flags}`", *through_command(flags))
        header("module", "MB beyond the output")
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            row(f"a tile of side {large // 2}", pool.submit(extra_memory, large // 2).result())
    module_speeds(size, count, seconds, compiled)


if __name__ == "__main__":
    auto_cli(main)
