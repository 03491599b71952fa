"""Run kernels side by side. Numba's own pool would break forks and reset torch's thread count."""

import ctypes
import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from pathlib import Path

import torch

from kiii_torch import torch_private

Task = Callable[[], None]

_Member = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_openmp = getattr(ctypes.CDLL(torch_private.library_path()), "GOMP_parallel", None)
_FORKED_WITHOUT_EXEC = 0x40  # Linux's PF_FORKNOEXEC


@cache
def _maybe_forked(pid: int) -> bool:
    """Whether this process may be a fork, in which GNU OpenMP waits for its parent's threads.

    The fork can come before this package is imported, so only the operating system knows. The
    process id is there to give each child an answer of its own.
    """
    try:
        flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
    except OSError:
        return sys.platform == "linux"  # Elsewhere torch has an OpenMP that survives a fork.
    return not flags or bool(flags & _FORKED_WITHOUT_EXEC)  # Some sandboxes report no flags.


def run_all(tasks: Sequence[Task], cancel: Callable[[], None], long: bool) -> None:
    """Run the tasks at once. If they are `long`, Ctrl-C cancels them; if not, it waits for them."""
    if len(tasks) == 1 and not long:
        tasks[0]()
    elif long or _openmp is None or _maybe_forked(os.getpid()):
        _on_new_threads(tasks, cancel)
    else:
        _on_torch_threads(tasks, _openmp)


def _on_torch_threads(tasks: Sequence[Task], parallel: Callable[..., None]) -> None:
    """Borrow torch's OpenMP team. It spins after every op, and would slow other threads down."""
    waiting, errors = iter(tasks), []

    def work(_: object) -> None:
        try:
            for task in waiting:
                task()
        except BaseException as error:  # ctypes would only print it.
            errors.append(error)

    parallel(_Member(work), None, torch.get_num_threads(), 0)
    if errors:
        raise errors[0]


def _on_new_threads(tasks: Sequence[Task], cancel: Callable[[], None]) -> None:
    """Keep the calling thread out of the kernel, so that it can see a signal."""
    with ThreadPoolExecutor(len(tasks), "kiii") as pool:
        try:
            futures = [pool.submit(task) for task in tasks]
            while wait(futures, timeout=0.1).not_done:
                pass
        except BaseException:
            cancel()
            raise
    for future in futures:
        future.result()
