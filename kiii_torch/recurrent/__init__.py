"""The olfactory bulb as a recurrent layer that is trained by gradients."""

from kiii_torch.recurrent.block import Block
from kiii_torch.recurrent.bulb import Bulb
from kiii_torch.recurrent.rnn import BulbRNN

__all__ = ["Block", "Bulb", "BulbRNN"]
