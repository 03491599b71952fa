"""The standard analyses of K-set dynamics. Each works on a batch, and changes no network."""

from kiii_torch.analysis.bifurcations import Bifurcation, bifurcation
from kiii_torch.analysis.diagram import plot_wiring
from kiii_torch.analysis.equilibria import FixedPoints, fixed_points
from kiii_torch.analysis.exponents import lyapunov
from kiii_torch.analysis.fitting import SpectrumFit, fit_spectrum, resting_spectrum
from kiii_torch.analysis.plots import (
    plot_amplitude,
    plot_bifurcation,
    plot_laterals,
    plot_phase,
    plot_regimes,
    plot_spectrum,
    plot_traces,
)
from kiii_torch.analysis.regimes import REGIMES, RegimeMap, regime_map
from kiii_torch.analysis.resonance import Resonances, plot_resonances, resonances
from kiii_torch.analysis.signals import Spectrum, amplitude, gamma_spectrum, spectrum
from kiii_torch.analysis.sweeps import sweep

__all__ = [
    "REGIMES",
    "Bifurcation",
    "FixedPoints",
    "RegimeMap",
    "Resonances",
    "Spectrum",
    "SpectrumFit",
    "amplitude",
    "bifurcation",
    "fit_spectrum",
    "fixed_points",
    "gamma_spectrum",
    "lyapunov",
    "plot_amplitude",
    "plot_bifurcation",
    "plot_laterals",
    "plot_phase",
    "plot_regimes",
    "plot_resonances",
    "plot_spectrum",
    "plot_traces",
    "plot_wiring",
    "regime_map",
    "resonances",
    "resting_spectrum",
    "spectrum",
    "sweep",
]
