"""The layers compute the formulas that the manual gives for them."""

import pytest
import torch
from torch.nn import functional

from kiii_torch import K0, KI, KII, KIII, BulbRNN, KIIIFeatures


def test_a_layer_of_a_bulb_rnn():
    rnn, inputs = BulbRNN(3, 16, batch_first=True), torch.randn(2, 20, 3)
    [block] = rnn.blocks
    x = block.encode(inputs)
    receptors = torch.cat([x[..., :6], x[..., 6:8].relu()], 2)  # The slowest quarter is rectified.
    expected = functional.layer_norm(x + block.mix(functional.gelu(block.bulb(receptors)[0])), [16])
    torch.testing.assert_close(rnn(inputs)[0], expected)
    assert block.encode.bias[6:8].tolist() == pytest.approx([-0.1, -0.1])


def test_without_biases_a_bulb_rnn_maps_zero_to_zero():
    rnn = BulbRNN(3, 16, num_layers=2, bias=False)
    assert not [name for name, _ in rnn.named_parameters() if "bias" in name]
    assert not rnn(torch.zeros(5, 2, 3))[0].any()


def test_an_lstms_h_starts_the_mitral_nodes_and_its_c_the_granule_nodes():
    rnn, inputs, (h, c) = BulbRNN(3, 8), torch.randn(5, 2, 3), torch.randn(2, 1, 2, 8)
    whole, columns = torch.zeros_like(rnn(inputs)[1][1]), rnn.blocks[0].bulb.columns
    for name, values in zip(("M1", "M2", "G1", "G2"), torch.cat([h, c], 2).chunk(4, 2)):
        whole[..., columns[name]] = values
    torch.testing.assert_close(rnn(inputs, (h, c))[0], rnn(inputs, (h, whole))[0])


def test_kiii_features_are_the_mean_and_the_sd_of_m1():
    x = torch.randn(30, 4)
    m1 = KIII(4).present(x.sigmoid() - 1, duration=40)
    features = KIIIFeatures(4, duration=40)(x).chunk(2, 1)
    for found, statistic in zip(features, (m1.mean(1), m1.std(1))):
        correlation = torch.stack([found.flatten(), statistic.flatten()]).corrcoef()[0, 1]
        assert correlation > 1 - 1e-5  # They differ by a shift and a scale.


@pytest.mark.parametrize(
    ("net", "own"),
    [
        (K0(), {"w_l": 0}),
        (KI(), {"w_l": 0, "w_12": 0.9, "w_21": 0.9}),
        (KII(), {"w_mm": 1.5, "w_mg": -2.063, "w_gm": 2.323, "w_gg": -2.445, "w_mml": 2.5}),
    ],
    ids=["K0", "KI", "KII"],
)
def test_the_defaults_of_the_smaller_k_sets(net, own):
    expected = {"a": 0.22, "b": 0.72, "q": 5, "k": 1} | own
    assert {name: net.value(name).item() for name in expected} == pytest.approx(expected)
