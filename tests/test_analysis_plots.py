"""The plots draw the data that they are given, on the Axes that they are given."""

import io
import subprocess
import sys

import numpy as np
import pytest
import torch
from matplotlib import pyplot
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from kiii_torch import K0, KI, KII, KIII, KSet, Link, Node, Noise, Wiring, analysis
from kiii_torch.analysis.diagram_geometry import RADIUS, arrange


@pytest.fixture
def ax():
    return Figure().add_subplot()


def test_importing_the_analyses_loads_no_heavy_library():
    code = "import sys, kiii_torch.analysis; print({'matplotlib', 'cma'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_traces_are_stacked_by_channel_against_time(ax):
    x = torch.randn(1, 50, 3, requires_grad=True)
    assert analysis.plot_traces(x, 0.5, ax, lw=2) is ax
    assert [line.get_ydata().mean() for line in ax.lines] == pytest.approx([0, 1, 2], abs=1e-6)
    assert ax.lines[0].get_xdata()[-1] == 25
    assert ax.lines[0].get_linewidth() == 2
    with pytest.raises(ValueError, match="one sample"):
        analysis.plot_traces(torch.zeros(2, 50, 3), ax=ax)


def test_without_axes_a_plot_makes_its_own():
    x, y = torch.randn(2, 20)
    ax = analysis.plot_phase(x, y)
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), torch.stack([x, y], 1))
    pyplot.close(ax.figure)


def test_a_spectrum_is_drawn_in_log_log(ax):
    analysis.plot_spectrum(analysis.gamma_spectrum(40), ax)
    x, y = ax.lines[0].get_data()
    assert (x[y.argmax()], ax.get_xscale(), ax.get_yscale()) == (40, "log", "log")


def test_a_spectrum_is_drawn_as_its_mean_over_rows_and_channels(ax):
    power = torch.arange(12.0).view(2, 3, 2)
    analysis.plot_spectrum(analysis.Spectrum(torch.arange(3.0), power), ax)
    assert ax.lines[0].get_xydata().tolist() == [[1, 5.5], [2, 7.5]]


def test_amplitudes_are_drawn_at_the_centres_of_their_windows(ax):
    x = torch.randn(400, 2)
    [image] = analysis.plot_amplitude(x, ax=ax).images
    np.testing.assert_array_equal(image.get_array(), analysis.amplitude(x[None])[0].T)
    assert image.get_extent()[:2] == [25, 375]


def test_a_bifurcation_diagram_is_labelled_with_its_parameter(ax):
    analysis.plot_bifurcation(analysis.Bifurcation("a", torch.ones(2), torch.arange(2.0)), ax)
    assert (ax.get_xlabel(), ax.lines[0].get_xydata().tolist()) == ("a", [[1, 0], [1, 1]])


def test_a_regime_map_is_drawn_in_rising_order_with_its_first_axis_across(ax):
    axes = {"a": torch.tensor([3.0, 1.0, 2.0]), "b": torch.tensor([0.0, 1.0])}
    exponents = torch.tensor([[9.0, 9.0], [-9.0, 0.0], [0.0, 0.0]])
    analysis.plot_regimes(analysis.RegimeMap(axes, exponents, 5.0), ax)
    assert ax.collections[0].get_array().tolist() == [[0, 1, 2], [1, 1, 2]]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("a", "b")


def test_laterals_are_drawn_with_their_targets_as_rows(ax):
    net = KII(3, plastic=True)
    net.lateral[0, 2] = 9
    assert analysis.plot_laterals(net, ax).images[0].get_array()[0, 2] == 9
    with pytest.raises(ValueError, match="plastic=True"):
        analysis.plot_laterals(KII(3), ax)


@pytest.mark.parametrize("kind", [K0, KI, KII, KIII])
def test_every_link_is_drawn_and_none_crosses_a_node(kind):
    wiring = kind(2).wiring
    geometry = arrange(wiring, noise=True)
    positions = np.array(list(geometry.positions.values()))
    assert set(geometry.curves) == set(wiring.links)
    for link, curve in geometry.curves.items():
        assert abs(curve[:, None] - positions).min() > RADIUS
        assert abs(curve[-1] - geometry.positions[link.target]) < 1.3 * RADIUS


def test_the_diagram_follows_the_wiring_and_the_signs_of_the_weights(ax):
    nodes = [Node("$x^$"), Node("I"), Node("alone", central=True)]
    links = [Link("$x^$", "R"), Link("I", "$x^$", "w"), Link("$x^$", "I", -1.0), Link("I", "noise")]
    net = KSet(Wiring(nodes, links, "I"), 1, {"a": 1, "b": 1, "q": 5, "w": -2}, noise=Noise())
    analysis.plot_wiring(net, ax).figure.savefig(io.BytesIO())
    assert {text.get_text() for text in ax.texts} == {"R", "noise", "$x^$", "I", "alone"}
    colours = sorted(to_hex(line.get_color()) for line in ax.lines)
    assert colours == ["#2266aa", "#2266aa", "#cc3311", "#cc3311"]


def test_the_lateral_links_are_dashed_and_take_the_sign_of_their_matrix(ax):
    lines = analysis.plot_wiring(KII(2, coupling={"w_mml": -torch.ones(2, 2)}), ax).lines
    assert [to_hex(line.get_color()) for line in lines if line.is_dashed()] == ["#2266aa"] * 2
