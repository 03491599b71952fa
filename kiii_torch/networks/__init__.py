"""K-sets as ``nn.Module``s."""

from kiii_torch.networks.hierarchy import KIII
from kiii_torch.networks.kset import KSet
from kiii_torch.networks.noise import Noise
from kiii_torch.networks.state import State

__all__ = ["KIII", "KSet", "Noise", "State"]
