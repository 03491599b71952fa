"""The speed and memory of the texture generator: python benchmarks/texture.py"""

import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import torch
from timing import best, header, row
from torch.utils.data import DataLoader

from kiii_torch import TextureDataset, TextureGenerator
from kiii_torch.texture.circuit import NODES, schedule


def plain(size):
    return torch.full((1, size, size), 0.5)


def sines(count):
    """The time of `count` sines, in the cache and with no allocation, at its best block size."""
    times = []
    for block in (2**16, 2**18):
        x, out = torch.empty(block).uniform_(-6, 6), torch.empty(block)
        times.append(best(partial(torch.sin, x, out=out), 0.3) * count / block)
    return min(times)


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e6 if sys.platform == "darwin" else 976.5625
    )


def extra_memory(tileable):
    """In a new process: the rise in peak memory for an 8192 x 8192 image, less the image."""
    generator, image = TextureGenerator(tileable=tileable), plain(8192)
    before = peak_megabytes()
    return -generator(image).nbytes / 1e6 + peak_megabytes() - before


def through_loader(size, workers, items=256):
    loader = DataLoader(
        TextureDataset(items, size=size), 32, num_workers=workers, persistent_workers=workers > 0
    )
    return items / best(lambda: sum(len(labels) for _, labels in loader), runs=1)


def through_command(count):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "kiii_torch", "texture", f"--count={count}"]
        start = time.perf_counter()
        subprocess.run([*command, f"--out={folder}"], check=True, capture_output=True)
        return count / (time.perf_counter() - start)


def main():
    header("8192 x 8192", "MB beyond the output")
    for tileable in (False, True):
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            row(f"tileable={tileable}", pool.submit(extra_memory, tileable).result())

    generator, image = TextureGenerator(), plain(512)
    used, every = sum(map(len, schedule(generator.sweeps))), len(NODES) * generator.sweeps
    header("512 x 512", "ms", f"over its own {used} sines a pixel", f"over all nodes' {every}")
    for name, module in (("colour", generator), ("M1 outputs", TextureGenerator(palette="m1"))):
        seconds = best(partial(module, image))
        row(name, 1000 * seconds, *(seconds / sines(n * image.numel()) for n in (used, every)))

    header(f"route, {torch.get_num_threads()} threads", "side", "images/s")
    for size in (64, 224, 512, 2048):
        row("module", size, 4 / best(partial(generator, plain(size), 4)))
    compiled = torch.compile(generator)
    row("torch.compile", 512, 4 / best(partial(compiled, image, 4)))
    for workers in (0, 2):
        row(f"DataLoader, {workers} workers", 224, through_loader(224, workers))
    row("kiii texture, 200 PNG files, with start-up", 512, through_command(200))


if __name__ == "__main__":
    main()
