"""Learning without gradients."""

from kiii_torch.learning.hebbian import Hebbian, Report

__all__ = ["Hebbian", "Report"]
