"""The layer under PyTorch's compilers, transforms and training tools."""

import io

import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import distributed, func, multiprocessing, nn

from kiii_torch import KIII, BulbRNN, Cepstrum, Hebbian, KIIIFeatures, Noise, SegmentSD
from kiii_torch.backends.system import Run

TRAINABLE = {"plastic": True, "trainable": ["lateral", "w_mg", "a"]}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode, self.net = nn.Linear(3, 4), KIII(4, noise=Noise(seed=0), **TRAINABLE)
        self.sd, self.cepstrum = SegmentSD(2), Cepstrum()

    def forward(self, x):
        m1, _ = self.net(self.encode(x))
        return self.sd(m1) + self.cepstrum(m1).mean(-1)


def gradients(model, x, parameters):
    result = model(x)
    return [result, *torch.autograd.grad(result.square().sum(), list(parameters))]


def test_opcheck():
    system = KIII(3, plastic=True).system
    shapes = (2, 4, 3), (2, 2, 28), (1, len(system.wiring.parameters)), (9,)
    tensors = [(torch.rand(shape) / 2 + 0.2).requires_grad_() for shape in shapes]
    run = Run(
        *tensors,
        None,
        torch.tensor([4, 3]),
        torch.tensor([0, 1]),
        system.encode(),
        "rk4",
        "M1\nC",
        4,
        2,
    )
    ops = torch.ops.kiii_torch
    torch.library.opcheck(ops.integrate.default, (*run, "numba", True))
    with torch.no_grad():
        trace, final, checkpoints = ops.integrate(*run, "numba", True)
    plain = [t.detach() for t in tensors]
    rest = *run[4:], "numba", checkpoints, trace, final, True, True
    torch.library.opcheck(ops.integrate_backward.default, (*plain, *rest))
    torch.library.opcheck(ops.normal.default, (torch.arange(2), torch.arange(2), 3, 5))


def test_gradcheck():
    net = KIII(2, **TRAINABLE).double()
    names = [name for name, _ in net.named_parameters()]

    def run(x, *values):
        m1, state = func.functional_call(net, dict(zip(names, values)), x)
        return m1, state.x, state.v

    x = torch.rand(2, 3, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(run, (x, *net.parameters()))


def test_compile_in_one_graph():
    model = nn.Sequential(nn.Linear(3, 4), KIIIFeatures(4, 20, **TRAINABLE))
    compiled, x = torch.compile(model, fullgraph=True), torch.rand(2, 3)
    results = [gradients(m, x, model.parameters()) for m in (compiled, model)]
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-3)
    with pytest.raises(ValueError, match="NaN"):
        compiled(x * torch.nan)


@pytest.mark.xfail(torch.__version__ < "2.7", reason="torch 2.6 has no FFT of dynamic shape")
def test_compile_with_noise_features_and_changing_shapes():
    model = Model()
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    for shape in ((2, 12, 3), (5, 21, 3)):
        x = torch.rand(shape)
        torch.testing.assert_close(
            *(gradients(m, x, model.parameters()) for m in (compiled, model))
        )


@pytest.mark.xfail(torch.__version__ < "2.7", reason="torch 2.6 cannot narrow by a computed length")
def test_compile_a_stream_with_a_stride():
    net, x = KIII(3), torch.rand(2, 12, 3)
    compiled, state, parts = torch.compile(net, fullgraph=True, backend="aot_eager"), None, []
    with torch._dynamo.config.patch(capture_scalar_outputs=True):  # The default from torch 2.9 on
        for chunk in x.split(4, 1):
            part, state = compiled(chunk, state, stride=3)
            parts.append(part)
    assert torch.equal(torch.cat(parts, 1), net(x, stride=3)[0])


def test_export_save_load_and_train():
    net, file = KIII(4, noise=Noise(seed=0), **TRAINABLE), io.BytesIO()
    free = {0: torch.export.Dim("batch"), 1: torch.export.Dim.AUTO}
    with torch.no_grad():
        program = torch.export.export(net, (torch.rand(2, 8, 4),), dynamic_shapes=[free])
    torch.export.save(program, file)
    file.seek(0)
    loaded, x = torch.export.load(file).module(), torch.rand(3, 30, 4, requires_grad=True)
    torch.testing.assert_close(*(gradients(lambda x, m=m: m(x)[0], x, [x]) for m in (loaded, net)))
    with pytest.raises(NotImplementedError, match="forward-mode"):
        func.jvp(lambda x: loaded(x)[0], (x,), (x,))


@pytest.mark.parametrize("backend", ["numba", "torchdiffeq"])
def test_autocast_leaves_the_network_in_float32(backend):
    net, x = KIII(4, plastic=True, backend=backend), torch.rand(2, 10, 4).bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        m1, state = net(x)
    assert m1.dtype == state.x.dtype == torch.float32
    assert torch.equal(m1, net(x.float())[0])


@pytest.mark.parametrize("trainable", [["w_mg"], ["lateral", "w_mg"]])
def test_per_sample_gradients(trainable):
    net, xs = KIII(3, plastic=True, trainable=trainable).double(), torch.rand(4, 2, 20, 3).double()
    parameters = dict(net.named_parameters())

    def loss(parameters, x):
        return func.functional_call(net, parameters, x)[0].square().mean()

    mapped = func.vmap(func.grad(loss), (None, 0))(parameters, xs)
    for i, x in enumerate(xs):
        expected = torch.autograd.grad(loss(parameters, x), list(parameters.values()))
        torch.testing.assert_close([gradient[i] for gradient in mapped.values()], list(expected))


def test_vmap_over_an_ensemble_and_over_states():
    nets, x = [KIII(3, noise=Noise(seed=0), **TRAINABLE) for _ in range(2)], torch.rand(2, 9, 3)
    with torch.no_grad():
        nets[1].lateral.mul_(0.5), nets[1].w_mg.mul_(0.9)
    ensemble = func.vmap(lambda *state: func.functional_call(nets[0], state, x))
    traces, states = ensemble(*func.stack_module_state(nets))
    assert torch.equal(traces, torch.stack([net(x)[0] for net in nets]))
    onward = func.vmap(lambda state: nets[0](x, state)[0])(states)
    assert torch.equal(onward[1], nets[0](x, nets[1](x)[1])[0])


def test_backward_through_vmap():
    net, xs = KIII(3), torch.rand(2, 2, 3, requires_grad=True)
    mapped = gradients(func.vmap(lambda x: net.present(x, 20)), xs, [xs])
    flat = gradients(lambda x: net.present(x.flatten(0, 1), 20).unflatten(0, (2, 2)), xs, [xs])
    torch.testing.assert_close(mapped, flat)


def test_forward_mode_is_right_with_auto_and_refused_by_numba():
    x = torch.rand(1, 2, dtype=torch.float64)
    forward, reverse = (
        jac(lambda x: KIII(2).present(x, 4))(x) for jac in (func.jacfwd, func.jacrev)
    )
    torch.testing.assert_close(forward, reverse)
    fused = KIII(2, backend="numba")
    with pytest.raises(NotImplementedError):
        func.jvp(lambda x: fused.present(x, 4), (x,), (x,))


def test_double_backward_is_refused_by_numba_and_right_with_torchdiffeq():
    x = torch.rand(1, 2, dtype=torch.float64, requires_grad=True)
    (gradient,) = torch.autograd.grad(KIII(2).present(x, 2).sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="backend='torchdiffeq'"):
        (x.sum() + gradient.square().sum()).backward()
    reference = KIII(2, backend="torchdiffeq")
    assert torch.autograd.gradgradcheck(lambda x: reference.present(x, 1), x)


def test_wild_training_keeps_the_model_valid():
    net = KIII(3, plastic=True, trainable=["lateral", "a", "b", "q_ob", "t1_s"])
    optimiser = torch.optim.Adam(net.parameters(), lr=30.0, weight_decay=0.1)
    for _ in range(10):
        optimiser.zero_grad()
        net.present(-torch.rand(4, 3), 10).square().mean().backward()
        optimiser.step()
        assert min(net.params.a, net.params.b, net.params.q_ob, net.params.t1_s) > 0
        assert not net.lateral.diagonal().any()


def test_it_learns_the_digits():
    X, y = load_digits(return_X_y=True)
    parts = train_test_split(X.astype("float32") / 16, y, random_state=0, stratify=y)
    X, X_test, y, y_test = map(torch.tensor, parts)
    model = nn.Sequential(nn.Linear(64, 16), KIIIFeatures(16), nn.Linear(32, 10))
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(40):
        for rows in torch.randperm(len(X)).split(64):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(X[rows]), y[rows]).backward()
            optimiser.step()
    assert (model(X_test).argmax(1) == y_test).float().mean() >= 0.96


def _train(patterns, wrap):
    layer = KIIIFeatures(16, 30, **TRAINABLE).double()
    model = wrap(layer)
    model(patterns).square().mean().backward()
    Hebbian().fit(layer.net, patterns, epochs=2)
    torch.manual_seed(0)
    rnn = BulbRNN(4, 8, 2, batch_first=True, dtype=torch.float64)
    wrapped = wrap(rnn)
    wrapped(patterns.view(-1, 4, 4))[0].sin().mean().backward()
    trained = [*layer.parameters(), *rnn.parameters()]
    return [layer.net.lateral.detach(), *(parameter.grad for parameter in trained)]


def _rank(rank, folder, patterns):
    distributed.init_process_group("gloo", f"file://{folder}/meet", rank=rank, world_size=2)
    torch.save(_train(patterns[[rank]], nn.parallel.DistributedDataParallel), folder / str(rank))
    distributed.barrier()
    distributed.destroy_process_group()


def test_two_ranks_equal_one_process(tmp_path):
    patterns = torch.full((2, 16), -0.3, dtype=torch.float64)
    patterns[0, :3] = patterns[1, 8:11] = 0.7
    multiprocessing.spawn(_rank, (tmp_path, patterns), nprocs=2)
    expected = _train(patterns, lambda layer: layer)
    assert expected[0][0, 1] == expected[0][8, 9] > expected[0][0, 8]
    for rank in "01":
        torch.testing.assert_close(torch.load(tmp_path / rank), expected)
