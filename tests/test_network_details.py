"""Small promises of the networks and of the learning rule, each of which could break unnoticed."""

import pytest
import torch

from kiii_torch import KII, KIII, Hebbian


def test_a_step_that_divides_the_frame_is_not_shortened_by_rounding():
    assert 0.07 / 0.01 > 7
    assert KIII(1, dt=0.07, max_step=0.01).system.substeps == 7


def test_a_negative_length_is_refused():
    with pytest.raises(ValueError, match="lengths must lie between 0"):
        KIII(3)(torch.zeros(2, 5, 3), lengths=[5, -1])


def test_a_detached_state_keeps_its_values_and_stops_the_gradient():
    _, state = KIII(1, backend="torchdiffeq")(torch.ones(1, 1, 1, requires_grad=True))
    assert state.x.requires_grad and state.v.requires_grad
    assert not any(field.requires_grad for field in state.detach())
    torch.testing.assert_close(state.detach(), state)


def test_a_network_keeps_its_own_copy_of_a_coupling_matrix():
    net = KII(3, coupling={"w_mml": (matrix := torch.ones(3, 3))})
    matrix.zero_()
    assert net.coupling["w_mml"].matrix().all()


def test_learning_presents_each_pattern_for_its_duration():
    net, frames = KIII(4, plastic=True), []
    present = net.present
    net.present = lambda x, duration: frames.append(duration) or present(x, duration)
    Hebbian(duration=60).fit(net, torch.rand(1, 4), epochs=1, strict=False)
    assert frames == [60]


@pytest.mark.parametrize(("segments", "strengthened"), [(1, 1), (5, 0)])
def test_a_slow_step_is_activity_only_within_a_segment(segments, strengthened):
    traces = torch.zeros(1, 100, 6)
    traces[:, 40:, :2] = 1
    report = Hebbian(segments=segments).update(KIII(6, plastic=True), traces)
    assert report.strengthened == strengthened


def test_inhibitory_lateral_weights_grow_in_size_and_stay_inhibitory():
    net = KII(6, {"w_mml": -1.0}, plastic=True)
    Hebbian().update(net, torch.randn(1, 100, 1) * torch.tensor([1, 1, 0, 0, 0, 0]))
    assert net.lateral[0, 1:3].tolist() == pytest.approx([-0.2 * 1.2, -0.2 * 0.8607])


@pytest.mark.parametrize(("tolerance", "converged"), [(0.21, True), (0.19, False)])
def test_learning_has_converged_when_no_weight_moves_by_the_tolerance(tolerance, converged):
    traces = torch.randn(1, 100, 1) * torch.tensor([1, 1, 0, 0, 0, 0])
    report = Hebbian(growth=1.2, tolerance=tolerance).update(KIII(6, plastic=True), traces)
    assert report.converged == converged
