"""The package in other people's processes."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
from torch.utils.data import DataLoader

from kiii_torch import KI, KIII, KIIIFeatures, Noise, lattice
from kiii_torch.backends.cpu import launch


def python(code, **environment):
    command = [sys.executable, "-c", code]
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_dataloader_workers_after_use_in_the_parent(context, two_threads):
    layer, batches = KIIIFeatures(8), list(torch.randn(2, 64, 8))
    expected = list(map(layer, batches))
    options = {"num_workers": 1, "multiprocessing_context": context, "timeout": 120}
    loader = DataLoader(batches, batch_size=None, collate_fn=layer, **options)
    torch.testing.assert_close(list(loader), expected)


def test_several_threads_at_once_and_any_thread_count(two_threads):
    net, batches = KIII(8, plastic=True), torch.rand(8, 40, 8)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(net.present, batches))
    for threads in (1, 3):
        torch.set_num_threads(threads)
        assert all(map(torch.equal, results, map(net.present, batches)))
        assert torch.get_num_threads() == threads


@pytest.mark.parametrize("threads", [2, 5])
def test_threads_that_share_one_wide_sample_give_the_bits_of_one_thread(threads, two_threads):
    coupling = {"w_ggl": lattice(23, 31, 2)}
    net = KIII(713, plastic=True, per_channel="w_mg", coupling=coupling, noise=Noise(seed=0))
    net.lateral.mul_(2 * torch.rand(713, 713)), net.w_mg.mul_(1 + torch.rand(713) / 4)
    x, results = torch.rand(threads // 2, 20, 713), []
    for count in (threads, 1):
        torch.set_num_threads(count)
        with mock.patch.object(launch, "run_all", wraps=launch.run_all) as run_all:
            traces, state = net(x, lengths=[20, 17][: len(x)], record=["G1", "C"], stride=2)
        assert len(run_all.call_args.args[0]) == count > len(x) or count == 1
        results.append([*traces.values(), *state])
    assert all(map(torch.equal, *results))

    # A team whose members run one after another, as in a nested OpenMP region, must not wait.
    torch.set_num_threads(threads)
    with mock.patch.object(launch, "run_all", lambda tasks, *_: [task() for task in tasks]):
        assert torch.equal(net(x, lengths=[20, 17][: len(x)])[1].x, state.x)


@pytest.mark.parametrize(("batch", "channels"), [(64, 64), (1, 5000)])
def test_ctrl_c_stops_a_run_that_would_take_hours(batch, channels, two_threads):
    net, patterns = KIII(channels, dt=1000), torch.rand(batch, channels)
    net.present(patterns[:1], 1000)
    timer = threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        net.present(patterns, 1e9, stride=10**6)
    signal.signal(signal.SIGINT, handler)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("kiii")]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_plain_fork_after_torch_has_started_its_threads():
    code = """if True:
        import os, signal, torch
        torch.set_num_threads(2)
        torch.ones(10**6).sin()
        if not os.fork():
            signal.alarm(60)
            import kiii_torch
            trace = kiii_torch.KI(8).present(torch.ones(64, 8), 2000, stride=2000)
            print(trace[-1, -1, -1].item(), flush=True)
            os._exit(0)
        assert os.wait()[1] == 0
    """
    expected = KI(8).present(torch.ones(1, 8), 2000)[-1, -1, -1].item()
    assert python(code) == [str(expected)]


@pytest.mark.parametrize("command", ["", "fit", "predict", "evaluate", "features", "iris"])
def test_help_imports_no_heavy_library(command):
    line = [sys.executable, "-X", "importtime", "-m", "kiii_torch", *command.split(), "--help"]
    result = subprocess.run(line, capture_output=True, text=True, check=True)
    imported = {row.split()[-1] for row in result.stderr.splitlines()}
    assert "kiii_torch.cli" in imported and not imported & {"torch", "sklearn", "scipy"}
    assert ("--delimiter" in result.stdout) == (command not in ("", "iris"))


def test_a_plain_import_lets_torch_load_an_exported_program(tmp_path):
    net, x, path = KI(4), torch.ones(1, 8, 4), tmp_path / "net.pt2"
    torch.export.save(torch.export.export(net, (x,)), path)
    code = f"""if True:
        import kiii_torch, torch
        trace, state = torch.export.load({str(path)!r}).module()(torch.ones(1, 8, 4))
        print(trace[0, -1, 0].item(), type(state).__name__)
    """
    assert python(code) == [str(net(x)[0][0, -1, 0].item()), "State"]


def test_light_import_and_avx2():
    code = """if True:
        import sys, torch, kiii_torch
        heavy = "numba sklearn scipy matplotlib torchvision torchdiffeq triton torch._dynamo"
        assert not set(heavy.split()) & set(sys.modules)
        print(*kiii_torch.KIII(20).present(torch.linspace(0, 1, 20)[None])[0, -1].tolist())
    """
    has_avx2 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    limit = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"} if has_avx2 else {}
    expected = KIII(20).present(torch.linspace(0, 1, 20)[None])[0, -1]
    assert list(map(float, python(code, **limit))) == expected.tolist()
