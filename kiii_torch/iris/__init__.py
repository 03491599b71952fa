"""The Iris experiment of Obayashi, Suda, Kuremoto and Mabu (2016)."""

from kiii_torch.iris.figures import draw_figures
from kiii_torch.iris.protocol import reproduce
from kiii_torch.iris.tables import format_tables

__all__ = ["draw_figures", "format_tables", "reproduce"]
