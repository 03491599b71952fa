"""What needs a real GPU: pytest -m cuda"""

import pytest
import torch
from comparison import assert_agree, kiii, odd

from kiii_torch import (
    KII,
    KIII,
    BulbRNN,
    Cepstrum,
    Hebbian,
    KIIIFeatures,
    Noise,
    SegmentSD,
    lattice,
)

pytestmark = [pytest.mark.cuda, pytest.mark.filterwarnings("error:The Triton kernels failed")]


@pytest.mark.parametrize("plastic", [False, True])
@pytest.mark.parametrize("channels", [1, 3, 17, 70, 256, 1000])
def test_triton_matches_the_reference(channels, plastic):
    net = kiii(channels, plastic).double().cuda()
    assert_agree(net, "triton", batch=37, frames=20, ragged=True, swept=True, stride=3)


@pytest.mark.parametrize(("height", "width"), [(1, 3), (5, 8), (32, 32)])
@pytest.mark.parametrize(
    ("plastic", "options"), [(False, {}), (True, {"method": "leapfrog", "per_channel": ["g"]})]
)
def test_coupling_matches_the_reference(height, width, plastic, options):
    n = height * width
    coupling = {"g": lattice(height, width)} | (
        {} if plastic else {"p": torch.randn(n, n) / n**0.5}
    )
    net = odd(n, plastic, coupling=coupling, **options).double().cuda()
    assert_agree(net, "triton", batch=37, frames=14, ragged=True, swept=True, stride=3)


@pytest.mark.parametrize("side", [8, 40])
def test_auto_matches_the_cpu_on_a_sheet_that_triton_holds_and_on_a_wider_one(side):
    coupling = {"w_mml": lattice(side, side), "w_ggl": lattice(side, side, 2)}
    net = KII(side * side, coupling=coupling, trainable=["coupling.w_mml", "w_ggl"]).double()
    patterns, results = torch.rand(3, side * side, dtype=torch.float64), []
    for device in ("cpu", "cuda"):
        trace = net.to(device).present(patterns.to(device), 10)
        results.append([trace, *torch.autograd.grad(trace.sin().sum(), list(net.parameters()))])
    torch.testing.assert_close(*results, check_device=False)


def test_a_resumed_stride_gives_the_frames_of_one_run():
    net, x = KIII(8).cuda(), torch.rand(5, 12, 8, device="cuda")
    first, state = net(x[:, :5], stride=3)
    chunks = torch.cat([first, net(x[:, 5:], state, stride=3)[0]], 1)
    torch.testing.assert_close(chunks, net(x, stride=3)[0])


def test_a_backward_pass_with_many_tiles_a_program_is_repeatable():
    net = KIII(64, plastic=True, trainable=["lateral", "w_mg"], backend="triton").cuda()
    patterns = -torch.rand(5000, 64, device="cuda")
    losses = [net.present(patterns, 20).square().sum() for _ in range(2)]
    gradients = [torch.autograd.grad(loss, list(net.parameters())) for loss in losses]
    torch.testing.assert_close(*gradients, rtol=0, atol=0)


def test_float32_products_are_full_precision():
    assert_agree(odd(64, plastic=True).cuda(), "triton", batch=9, frames=5, tolerance=5e-5)


def test_auto_takes_triton_and_wider_networks_still_run():
    x = torch.rand(5, 10, 8, device="cuda")
    assert torch.equal(KIII(8).cuda()(x)[0], KIII(8, backend="triton").cuda()(x)[0])
    wide = torch.rand(2, 3, 1500)
    on_gpu = KIII(1500).cuda()(wide.cuda())[0]
    torch.testing.assert_close(on_gpu.cpu(), KIII(1500)(wide)[0], rtol=1e-4, atol=1e-4)


def test_a_batch_past_65535_tiles_and_a_trace_past_32_bit_offsets():
    if torch.cuda.mem_get_info()[0] < 12 * 2**30:
        pytest.skip("needs 12 GiB")
    net = KIII(128, backend="triton").cuda()
    patterns = -torch.rand(70_000, 128, device="cuda")
    assert torch.equal(net.present(patterns, 250)[-3:], net.present(patterns[-3:], 250))


def test_the_current_stream_and_graph_capture():
    net = KIII(16, plastic=True, noise=Noise(seed=0)).cuda()
    x, stream, graph = (
        torch.rand(8, 20, 16, device="cuda"),
        torch.cuda.Stream(),
        torch.cuda.CUDAGraph(),
    )
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        on_stream = net(x)[0]
    torch.cuda.current_stream().wait_stream(stream)
    assert torch.equal(on_stream, net(x)[0])
    with torch.cuda.graph(graph):
        captured = net(x)[0]
    x.uniform_()
    graph.replay()
    assert torch.equal(captured, net(x)[0])


def test_a_bulb_rnn_matches_the_cpu():
    rnn, x, results = BulbRNN(3, 70, 2, bidirectional=True).double(), torch.randn(40, 9, 3), []
    for device in ("cpu", "cuda"):
        output, _ = rnn.to(device)(x.double().to(device))
        results.append([output, *torch.autograd.grad(output.sin().sum(), list(rnn.parameters()))])
    torch.testing.assert_close(*results, check_device=False)


def test_features_and_learning_stay_on_the_device():
    patterns, nets = -torch.rand(6, 8), [KIII(8, plastic=True), KIII(8, plastic=True).cuda()]
    for net in nets:
        Hebbian(bias=0.05).fit(net, patterns.to(net.lateral), epochs=1)
    torch.testing.assert_close(nets[1].lateral.cpu(), nets[0].lateral)
    traces = nets[0].present(patterns)
    for layer, x in ((SegmentSD(), traces), (Cepstrum(), traces), (KIIIFeatures(8), patterns)):
        expected, result = layer(x), layer.cuda()(x.cuda())
        assert result.is_cuda
        torch.testing.assert_close(result.cpu(), expected, rtol=1e-3, atol=1e-2)
