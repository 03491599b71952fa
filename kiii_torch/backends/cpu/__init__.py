"""The Numba back end: the whole time loop in one call, on vector instructions and threads."""

from kiii_torch.backends.cpu.launch import backward, forward

__all__ = ["backward", "forward"]
