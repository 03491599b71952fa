"""Lateral links with matrices of their own."""

import copy

import numpy as np
import pytest
import scipy.sparse
import torch
from comparison import assert_agree, odd
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import func, nn

from kiii_torch import K0, KII, KIII, Hebbian, KSet, Link, Node, Wiring, analysis, lattice


def random_matrix(n, density=1.0):
    matrix = torch.randn(n, n, dtype=torch.float64) / n**0.5
    return matrix if density == 1 else (matrix * (torch.rand(n, n) < density)).to_sparse()


@pytest.mark.parametrize(
    ("plastic", "densities", "options"),
    [
        (False, {"p": 0.2, "g": 1}, {}),
        (True, {"g": 0.3}, {"method": "leapfrog", "per_channel": ["g"]}),
    ],
)
@given(st.integers(1, 40), st.integers(1, 35), st.integers(1, 14))
@settings(max_examples=12)
def test_the_kernel_and_every_gradient_agree_with_the_reference(
    plastic, densities, options, channels, batch, frames
):
    coupling = {name: random_matrix(channels, density) for name, density in densities.items()}
    net = odd(channels, plastic, coupling=coupling, **options).double()
    assert_agree(net, "numba", batch, frames, ragged=True, swept=True)


@pytest.mark.parametrize("batch", [1, 19])
def test_a_lattice_and_a_wide_dense_matrix_agree_with_the_reference(batch):
    coupling = {"p": lattice(9, 16, 2).double(), "g": random_matrix(144)}
    assert_agree(odd(144, coupling=coupling).double(), "numba", batch, frames=12)


@pytest.mark.parametrize("batch", [1, 9])
def test_a_matrix_on_the_input(batch):
    wiring = Wiring([Node("X")], [Link("X", "R", "w", "lateral")], "X")
    params = {"a": 0.3, "b": 0.6, "q": 3.0, "w": 0.7}
    net = KSet(wiring, 6, params, coupling={"w": random_matrix(6, 0.5)}).double()
    assert_agree(net, "numba", batch, frames=20)


@pytest.mark.parametrize("backend", ["numba", "torchdiffeq"])
def test_a_link_sends_weight_times_matrix_times_source(backend):
    # With q huge and x small Q(x) = x, and a held input settles where x = input + w M x.
    matrix = torch.tensor([[0.1, 0.0, 0.0], [1.0, 0.0, 0.0], [0.0, -2.0, 0.0]], dtype=torch.float64)
    pattern = 1e-7 * torch.tensor([1.0, 0.5, 0.0], dtype=torch.float64)
    expected = torch.linalg.solve(torch.eye(3) - 0.5 * matrix, pattern)
    for given_matrix in (matrix, matrix.to_sparse()):
        net = K0(3, {"w_l": 0.5}, coupling={"w_l": given_matrix}, dt=100, backend=backend).double()
        torch.testing.assert_close(
            net.present(pattern[None], 200)[0, -1], expected, rtol=1e-5, atol=0
        )


def test_the_matrix_of_the_mean_over_the_others_changes_nothing():
    mean = (1 - torch.eye(5, dtype=torch.float64)) / 4
    coupling = {"w_ppl": mean, "w_mml": mean.to_sparse(), "w_ggl": mean}
    patterns = torch.rand(3, 5, dtype=torch.float64)
    traces = [KIII(5, coupling=c).double().present(patterns, 30) for c in (coupling, None)]
    torch.testing.assert_close(*traces, rtol=0, atol=1e-9)


@pytest.mark.filterwarnings("ignore:Sparse CS")
def test_every_form_of_a_matrix_gives_the_same_bits_in_any_batch():
    sparse, patterns = lattice(5, 7, 1.5), torch.rand(40, 35)
    dense = sparse.to_dense()
    repeated = torch.sparse_coo_tensor(
        sparse.indices().repeat(1, 2), sparse.values().repeat(2) / 2, check_invariants=True
    )
    forms = [sparse, repeated, dense.to_sparse_csr(), scipy.sparse.csr_array(dense.numpy())]
    expected = KII(35, coupling={"w_mml": dense}).present(patterns)
    for form in (*forms, dense.numpy(), dense.tolist()):
        net = KII(35, coupling={"w_mml": form})
        assert torch.equal(net.present(patterns), expected)
        assert torch.equal(net.present(patterns[7:8]), expected[7:8])


@given(st.integers(1, 6), st.integers(2, 7), st.floats(1, 5), st.booleans())
def test_a_lattice_joins_the_cells_within_its_radius(height, width, radius, periodic):
    cells = np.indices((height, width)).reshape(2, -1)
    apart = abs(cells[:, :, None] - cells[:, None])
    if periodic:
        apart = np.minimum(apart, np.array([height, width])[:, None, None] - apart)
    near = (np.hypot(*apart) <= radius + 1e-12) & apart.any(0)
    matrix = lattice(height, width, radius, periodic=periodic).to_dense()
    np.testing.assert_allclose(matrix, near / near.sum(1, keepdims=True), rtol=1e-6)


def test_a_sheet_too_large_for_a_dense_matrix_runs_and_stays_local():
    net, pulse = (
        KII(300 * 300, coupling=dict.fromkeys(("w_mml", "w_ggl"), lattice(300, 300))),
        torch.zeros(300, 300),
    )
    pulse[150, 150] = 1
    sheet = net.present(pulse.view(1, -1), 2)[0, -1].view(300, 300)
    assert sheet[150, 151] > 0 and sheet[150, 151] == pytest.approx(sheet[149, 150].item())
    assert not sheet[:130].any()


@pytest.mark.parametrize("sparse", [False, True])
def test_three_ways_to_get_the_gradient_of_a_matrix(sparse):
    matrix, patterns = lattice(2, 3) if sparse else lattice(2, 3).to_dense(), torch.rand(2, 6)
    leaf = matrix.clone().requires_grad_()
    nets = [
        KII(6, coupling={"w_mml": matrix}, trainable=["coupling.w_mml"]),
        KII(6, coupling={"w_mml": nn.Parameter(matrix.clone())}),
        KII(6, coupling={"w_mml": leaf}),
    ]
    for net in nets:
        net.present(patterns, 10).square().sum().backward()
    (named,), (given,) = nets[0].parameters(), nets[1].parameters()
    assert named.grad.any() and torch.equal(named.grad, given.grad)
    assert torch.equal(named.grad, leaf.grad.coalesce().values() if sparse else leaf.grad)
    torch.optim.Adam([named]).step()
    trained = nets[0].coupling["w_mml"].matrix().to_dense()
    assert not torch.equal(trained, matrix.to_dense())
    assert not sparse or torch.equal(trained != 0, matrix.to_dense() != 0)


def test_a_sparse_matrix_that_is_changed_in_place_takes_effect():
    net, patterns = KII(6, coupling={"w_mml": lattice(2, 3)}), torch.rand(1, 6)
    net.present(patterns, 5)
    net.coupling["w_mml"].entries.data[3] = 2.0
    dense = KII(6, coupling={"w_mml": net.coupling["w_mml"].matrix().to_dense()})
    assert torch.equal(net.present(patterns, 5), dense.present(patterns, 5))


def test_state_dict_copy_compile_and_vmap():
    def build(matrix):
        return KII(6, coupling={"w_mml": matrix, "w_ggl": torch.rand(6, 6)}, trainable=["w_mml"])

    own, x = lattice(3, 2), torch.rand(2, 8, 6)
    net, other = build(lattice(2, 3)), build(own)
    expected = net(x)[0]
    other.load_state_dict(net.state_dict())
    assert torch.equal(own.to_dense(), lattice(3, 2).to_dense())
    for same in (
        other,
        copy.deepcopy(net),
        torch.compile(net, fullgraph=True, backend="aot_eager"),
    ):
        assert torch.equal(same(x)[0], expected)
    assert torch.equal(func.vmap(lambda x: net(x[None])[0][0])(x), expected)


def test_hebbian_learning_and_fixed_points_beside_a_matrix():
    net = KIII(16, plastic=True, coupling={"w_ggl": lattice(4, 4)})
    pattern = torch.full((1, 16), -0.3)
    pattern[0, :3] = 0.7
    Hebbian().fit(net, pattern)
    assert net.lateral[0, 1] > net.lateral[0, 8]
    sheet, held = KII(4, coupling={"w_mml": lattice(2, 2)}), -torch.tensor([[1.0, 1.5, 2.0, 3.0]])
    _, state = sheet(held[:, None].expand(1, 2000, 4))
    torch.testing.assert_close(
        analysis.fixed_points(sheet, held).x[:1].float(), state.x, rtol=0, atol=1e-3
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"coupling": torch.eye(3)}, "must be a dict"),
        ({"coupling": {"w_mg": torch.eye(3)}}, "not a lateral weight.*w_ggl"),
        ({"coupling": {"w_mml": torch.eye(4)}}, r"shape \(3, 3\)"),
        ({"coupling": {"w_mml": "ring"}}, "matrix of numbers"),
        ({"coupling": {"w_mml": torch.eye(3) * 1j}}, "real"),
        ({"coupling": {"w_mml": torch.eye(3)}, "plastic": True}, "both plastic and in coupling"),
        ({"trainable": ["coupling.w_mml"]}, "no such matrix"),
        (
            {"coupling": {"w_ggl": torch.tensor([0, 0, torch.nan]).diag().to_sparse()}},
            r"'w_ggl'\]\[2, 2\] is NaN",
        ),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        KII(3, **options).present(torch.zeros(1, 3), 1)


def test_indices_outside_the_network_and_huge_lattices_are_refused():
    net = KII(4, coupling={"w_mml": lattice(2, 2)})
    net.coupling["w_mml"].indices[1, 0] = 4
    with pytest.raises(ValueError, match="between 0 and 3"):
        net.present(torch.zeros(1, 4), 1)
    with pytest.raises(ValueError, match="neighbours must be at most"):
        lattice(1000, 1000, 100)
