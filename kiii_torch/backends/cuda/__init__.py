"""The Triton back end, which runs the whole time loop in one launch.

`translation` describes a network to the compiler as a `spec`, and `tile` lays it out in tensors.
`drives` and `step` hold the equations, `forward` and `backward` are the kernels, and `launch`
starts them. docs/gpu.md explains the design.
"""

from kiii_torch.backends.cuda.launch import backward, forward

__all__ = ["backward", "forward"]
