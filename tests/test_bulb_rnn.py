"""BulbRNN keeps the conventions of nn.LSTM, and trains."""

import io
import math
import pickle

import matplotlib
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import func, nn
from torch.nn.utils.rnn import pack_sequence, pad_packed_sequence, unpack_sequence
from torch.testing import assert_close

from kiii_torch import Bulb, BulbRNN, analysis
from kiii_torch.recurrent.block import FrameLinear

OPTIONS = st.fixed_dictionaries(
    {
        "hidden_size": st.sampled_from([2, 5, 12]),
        "num_layers": st.integers(1, 3),
        "batch_first": st.booleans(),
        "bidirectional": st.booleans(),
        "bias": st.booleans(),
        "proj_size": st.sampled_from([0, 0, 1]),
    }
)


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@given(OPTIONS, st.sampled_from([(6, 4, 3), (1, 1, 3), (6, 3)]))
def test_results_are_shaped_as_an_lstms_and_its_zero_state_is_rest(options, shape):
    x, rnn = torch.randn(shape), BulbRNN(3, **options)
    expected, (h, c) = nn.LSTM(3, **options)(x)
    output, (h_n, c_n) = rnn(x)
    assert (output.shape, h_n.shape, c_n.shape[:-1]) == (expected.shape, h.shape, c.shape[:-1])
    assert output.is_contiguous()
    assert torch.equal(rnn(x, (torch.zeros_like(h), torch.zeros_like(c)))[0], output)


@given(OPTIONS, st.lists(st.integers(1, 9), min_size=1, max_size=4))
def test_each_packed_sequence_gets_what_it_would_alone(options, lengths):
    rnn = BulbRNN(3, **options, dtype=torch.float64)
    sequences = [torch.randn(length, 3).double() for length in lengths]
    packed = pack_sequence(sequences, enforce_sorted=False)
    start = rnn(packed)[1]
    output, (h_n, c_n) = rnn(packed, start)
    assert_close(output[1:], packed[1:])
    for i, (x, y) in enumerate(zip(sequences, unpack_sequence(output))):
        assert_close((y, (h_n[:, i], c_n[:, i])), rnn(x, (start[0][:, i], start[1][:, i])))


def test_h_n_is_the_last_output_of_each_direction_and_only_one_looks_ahead():
    rnn, x = BulbRNN(3, 8, bidirectional=True), torch.randn(10, 2, 3)
    output, (h_n, _) = rnn(x)
    assert torch.equal(h_n, torch.stack([output[-1, :, :8], output[0, :, 8:]]))
    x[5] += 1
    changed = (rnn(x)[0] != output).any(1)
    assert changed[:, :8].any(1).tolist() == [False] * 5 + [True] * 5
    assert changed[:, 8:].any(1).tolist() == [True] * 6 + [False] * 4


def test_batch_first_only_swaps_the_axes():
    rnn, x = BulbRNN(3, 8, 2), torch.randn(10, 2, 3)
    output, state = rnn(x)
    rnn.batch_first = True
    assert_close(rnn(x.transpose(0, 1)), (output.transpose(0, 1), state))


@given(st.integers(1, 30))
def test_a_stream_of_chunks_equals_the_whole(size):
    rnn, x, state, parts = BulbRNN(3, 10, 2).double(), torch.randn(40, 2, 3).double(), None, []
    for chunk in x.split(size):
        part, state = rnn(chunk, state)
        parts.append(part)
    assert_close((torch.cat(parts), state), rnn(x))


@pytest.mark.parametrize("part", [0, 1])
def test_every_entry_of_an_lstms_initial_state_reaches_the_output(part):
    state = [torch.zeros(2, 1, 7, requires_grad=True) for _ in range(2)]
    output, _ = BulbRNN(3, 7, 2)(torch.randn(5, 1, 3), state)
    assert torch.autograd.grad(output[..., 0].sum(), state[part])[0].all()


def test_dropout_acts_between_layers_and_only_in_training():
    x, single, stacked = torch.randn(5, 2, 3), *(BulbRNN(3, 8, n, dropout=0.5) for n in (1, 2))
    assert torch.equal(single(x)[0], single(x)[0])
    assert not torch.equal(stacked(x)[0], stacked(x)[0])
    assert torch.equal(stacked.eval()(x)[0], stacked(x)[0])


def test_a_single_feature_is_not_normalised_away():
    assert BulbRNN(1, 1)(torch.randn(20, 1))[0].std() > 0.01


def test_an_empty_batch_gives_empty_results():
    output, (h_n, _) = BulbRNN(3, 8)(torch.zeros(5, 0, 3))
    assert (output.shape, h_n.shape) == ((5, 0, 8), (1, 0, 8))


def results(rnn, x, call=None):
    output, (h_n, c_n) = (rnn if call is None else call)(x)
    loss = output.sin().sum() + c_n.sin().sum()
    return output, h_n, c_n, torch.autograd.grad(loss, list(rnn.parameters()))


def test_values_and_gradients_match_torchdiffeq():
    rnn, x = BulbRNN(3, 9, 2).double(), torch.randn(40, 3, 3).double()
    fused = results(rnn, x)
    assert all(gradient.any() for gradient in fused[3])
    for block in rnn.blocks:
        block.bulb.backend = "torchdiffeq"
    assert_close(results(rnn, x), fused)


def test_gradcheck_through_a_packed_batch():
    rnn = BulbRNN(2, 8, bidirectional=True, dtype=torch.float64)
    packed = pack_sequence([torch.randn(n, 2).double() for n in (2, 3)], enforce_sorted=False)

    def run(data):
        output, state = rnn(packed._replace(data=data))
        return pad_packed_sequence(output)[0], *state

    assert torch.autograd.gradcheck(run, packed.data.requires_grad_())


def test_the_large_product_equals_a_linear_layer():
    layer, x = FrameLinear(128, 256).double(), torch.randn(16, 40, 128).double().requires_grad_()
    both = layer(x), nn.functional.linear(x, layer.weight, layer.bias)
    assert_close(*both)
    assert_close(*(torch.autograd.grad(y.sin().sum(), [x, *layer.parameters()]) for y in both))


@pytest.mark.parametrize("scale", [0, 1, 1000])
def test_gradients_stay_moderate_over_10000_frames(scale):
    rnn, x = BulbRNN(2, 32, 2), scale * torch.randn(10_000, 2, 2)
    rnn(x)[0][-1, :, 0].mean().backward()
    assert max(parameter.grad.abs().max() for parameter in rnn.parameters()) < 1e4


def test_wild_training_keeps_the_layer_valid():
    rnn, x = BulbRNN(2, 16), torch.randn(50, 4, 2)
    optimiser = torch.optim.Adam(rnn.parameters(), lr=30.0)
    for _ in range(20):
        optimiser.zero_grad()
        rnn(x)[0].sin().mean().backward()
        optimiser.step()
    assert rnn(x)[0].isfinite().all()


def test_it_solves_the_adding_problem():
    rnn, read_out, errors = BulbRNN(2, 64), nn.Linear(64, 1), []
    optimiser = torch.optim.Adam([*rnn.parameters(), *read_out.parameters()], lr=0.01)
    for _ in range(250):
        numbers, marks = torch.rand(200, 32), torch.zeros(200, 32)
        marks.scatter_(0, torch.randint(100, (2, 32)) + torch.tensor([[0], [100]]), 1)
        _, (h_n, _) = rnn(torch.stack([numbers, marks], 2))
        error = nn.functional.mse_loss(read_out(h_n[0])[:, 0], (numbers * marks).sum(0))
        optimiser.zero_grad()
        error.backward()
        optimiser.step()
        errors.append(error.item())
    assert sum(errors[-20:]) / 20 < 0.02  # Guessing gives 0.167.


def test_compile_in_one_graph_with_changing_shapes():
    rnn = BulbRNN(3, 8, 2, bidirectional=True)
    compiled = torch.compile(rnn, fullgraph=True, backend="aot_eager")
    for shape in ((6, 2, 3), (9, 4, 3)):
        x = torch.randn(shape)
        assert_close(results(rnn, x, compiled), results(rnn, x))


def test_export_with_a_state():
    rnn, file, x = BulbRNN(3, 8, batch_first=True), io.BytesIO(), torch.randn(2, 6, 3)
    batch, frames = torch.export.Dim("batch"), torch.export.Dim.AUTO
    free = [{0: batch, 1: frames}, ({1: batch}, {1: batch})]
    with torch.no_grad():
        torch.export.save(torch.export.export(rnn, (x, rnn(x)[1]), dynamic_shapes=free), file)
    file.seek(0)
    x = torch.randn(5, 11, 3)
    assert_close(torch.export.load(file).module()(x, rnn(x)[1]), rnn(x, rnn(x)[1]))


def test_autocast_leaves_the_state_in_float32():
    rnn, x = BulbRNN(3, 16, 2), torch.randn(30, 4, 3)
    with torch.autocast("cpu", torch.bfloat16):
        output, state = rnn(x.bfloat16(), rnn(x)[1])
    assert state[1].dtype == torch.float32
    assert (output - rnn(x, rnn(x)[1])[0]).abs().mean() < 0.03


def test_per_sample_gradients():
    rnn, xs = BulbRNN(2, 8).double(), torch.randn(3, 10, 2).double()
    parameters = dict(rnn.named_parameters())

    def loss(parameters, x):
        return func.functional_call(rnn, parameters, x)[0].sin().sum()

    mapped = func.vmap(func.grad(loss), (None, 0))(parameters, xs)
    expected = torch.autograd.grad(loss(parameters, xs[1]), list(parameters.values()))
    assert_close([gradient[1] for gradient in mapped.values()], list(expected))


def test_a_state_dict_and_a_pickle_carry_everything():
    rnn, other, x = BulbRNN(3, 8, 2, max_period=50), BulbRNN(3, 8, 2), torch.randn(9, 2, 3)
    other.load_state_dict(rnn.state_dict())
    for copy in (other, pickle.loads(pickle.dumps(rnn))):
        assert_close(copy(x), rnn(x), rtol=0, atol=0)


def test_reset_parameters_fills_a_layer_that_was_made_without_memory():
    made, x = BulbRNN(3, 8, 2), torch.randn(9, 2, 3)
    empty = BulbRNN(3, 8, 2, device="meta").to_empty(device="cpu")
    for rnn in (made, empty):
        torch.manual_seed(1)
        rnn.reset_parameters()
    assert_close(empty(x), made(x))


def test_resonances_are_those_of_a_ringing_channel():
    rnn = BulbRNN(1, 8, max_period=400, dtype=torch.float64)
    assert 1 / analysis.resonances(rnn).frequency[0, -1].item() == pytest.approx(400, rel=0.01)
    bulb = rnn.blocks[0].bulb
    bulb.log_scale.data[-1] = math.log(4)
    frequency, damping = (part[0, -1].item() for part in analysis.resonances(rnn))
    pulse = torch.zeros(1, 1500, 4).double().index_fill(1, torch.tensor(0), 1e-6)
    m1 = bulb(pulse, record="M1")[0][0, 900:, -1]
    peaks = ((m1[1:-1] > m1[:-2]) & (m1[1:-1] > m1[2:])).nonzero()[:, 0] + 1
    span = int(peaks[-1] - peaks[0])
    assert frequency == pytest.approx((len(peaks) - 1) / span, rel=0.01)
    assert frequency == pytest.approx(1 / 100, rel=0.01)
    assert damping == pytest.approx((m1[peaks[0]] / m1[peaks[-1]]).log().item() / span, rel=0.05)
    matplotlib.use("agg")
    assert [line.get_ydata()[-1] for line in analysis.plot_resonances(rnn).lines] == [
        frequency,
        damping,
    ]


def test_no_constant_input_makes_a_bulb_chaotic():
    bulb = Bulb(8, max_period=100).double()
    inputs = torch.linspace(-5, 5, 41).double()[:, None].expand(-1, 8)
    assert analysis.lyapunov(bulb, inputs, starts=1).max() < 0


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda rnn: rnn(torch.zeros(5, 2, 4)), ValueError, r"\(time, batch, 3\)"),
        (lambda rnn: rnn(torch.zeros(0, 2, 3)), ValueError, "no frames"),
        (lambda rnn: rnn(torch.zeros(5, 3).double()), TypeError, "float64"),
        (lambda rnn: rnn(torch.full((5, 3), torch.nan)), ValueError, "NaN"),
        (lambda rnn: rnn(torch.zeros(5, 2, 3), torch.zeros(2, 2, 8)), TypeError, "pair"),
        (lambda rnn: rnn(torch.zeros(5, 2, 3), [torch.zeros(1, 5, 8)] * 2), ValueError, "1, 2, 8"),
        (lambda rnn: BulbRNN(3, 8, 1, True, True), TypeError, "keyword"),
        (lambda rnn: BulbRNN(3, 8, max_period=2), ValueError, "max_period"),
        (lambda rnn: BulbRNN(3, 0), ValueError, "hidden_size"),
    ],
)
def test_errors_name_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call(BulbRNN(3, 8))
