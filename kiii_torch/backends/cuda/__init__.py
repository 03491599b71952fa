"""The Triton back end: the whole time loop in one launch, with the state in registers."""

from kiii_torch.backends.cuda.launch import backward, forward

__all__ = ["backward", "forward"]
