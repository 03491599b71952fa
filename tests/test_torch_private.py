"""The parts of torch's private API that the package relies on."""

import ast
from functools import reduce
from pathlib import Path

import pytest
import torch
from torch import func, nn
from torch.fx.experimental.proxy_tensor import make_fx

from kiii_torch import KI, torch_private

FILE = Path(torch_private.__file__)


def private_names(path):
    """The dotted names in a file that start from torch and have a private part."""
    tree, roots = ast.parse(path.read_text()), {"torch": "torch"}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "torch":
            roots |= {name.asname or name.name: f"{node.module}.{name.name}" for name in node.names}
    names = set(roots.values())
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            root, _, rest = ast.unparse(node).partition(".")
            if root in roots and rest.replace(".", "").isidentifier():
                names.add(f"{roots[root]}.{rest}")
    return sorted(name for name in names if "._" in name.replace(".__", ""))


@pytest.mark.parametrize("name", private_names(FILE))
def test_torch_still_has(name):
    reduce(getattr, name.split(".")[1:], torch)


def test_no_other_file_uses_any():
    users = {path.name for path in FILE.parent.rglob("*.py") if private_names(path)}
    assert users == {FILE.name}


def test_a_module_keeps_its_buffers_where_we_read_them():
    module = nn.BatchNorm1d(2)
    assert torch_private.own_buffers(module)["running_mean"] is module.running_mean


def test_the_mark_of_a_constant_result_is_torchs_own():
    ours = torch_private.assume_constant_result(lambda: None)
    assert vars(ours).items() >= vars(torch.compiler.assume_constant_result(lambda: None)).items()


def test_transforms_are_noticed():
    seen = []

    def look(x):
        seen.append((torch_private.torch_func_active(), torch_private.forward_mode_active()))
        return x

    x = torch.ones(1)
    look(x), func.vmap(look)(x), func.jvp(look, (x,), (x,))
    assert seen == [(False, False), (True, False), (True, True)]


def test_tracers_and_the_profiler_see_the_op_that_plain_calls_skip():
    net, x, other = KI(2), torch.rand(1, 3, 2), torch.rand(1, 3, 2)
    assert not torch_private.ops_are_intercepted()
    assert torch.equal(make_fx(lambda x: net(x)[0])(x)(other), net(other)[0])
    with torch.profiler.profile() as profile:
        net(x)
    assert "kiii_torch::integrate" in {event.name for event in profile.events()}
