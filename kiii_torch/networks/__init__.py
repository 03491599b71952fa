"""K-sets as ``nn.Module``s."""

from kiii_torch.backends.equations import sigmoid
from kiii_torch.networks.coupling import lattice
from kiii_torch.networks.field import vector_field
from kiii_torch.networks.hierarchy import K0, KI, KII, KIII
from kiii_torch.networks.kset import KSet
from kiii_torch.networks.noise import Noise
from kiii_torch.networks.state import State

__all__ = [
    "K0",
    "KI",
    "KII",
    "KIII",
    "KSet",
    "Noise",
    "State",
    "lattice",
    "sigmoid",
    "vector_field",
]
