"""The ``kiii`` command. Each subcommand is a typed function in the module of the same name.

Its flags and its help come from that function's signature and docstring. So that the help, or a
mistake in a flag, is printed at once, the function imports torch and scikit-learn in its body.
"""

import argparse
import atexit
import gc
import io
import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.metadata import version
from typing import Any

COMMANDS = {
    "iris": "reproduce the Iris tables of Obayashi et al. (2016)",
    "fit": "train a model on a table, recordings or images, and save it",
    "predict": "apply a saved model, and print CSV",
    "evaluate": "score a saved model on labelled data",
    "features": "turn a large table or array into features, in shards",
    "simulate": "run rest, stimulus and rest, and draw the result",
    "texture": "generate textures and animated loops",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status. Mistakes get a message and no traceback."""
    if argv is None:  # This process runs nothing but the command.
        # Importing torch and scikit-learn makes many long-lived objects. Searching them for
        # garbage, often during the imports and again at exit, would take most of a second.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    argv = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser("kiii", description="Freeman's olfactory KIII model.")
    parser.add_argument("--version", action="version", version=version("kiii_torch"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    name = parser.parse_args(argv[:1] or ["--help"]).command

    if isinstance(sys.stdout, io.TextIOWrapper):  # A label may be outside the locale's alphabet.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        command = getattr(import_module(f"{__name__}.{name}"), name)
        command(**_options(command, argv[1:]))
        sys.stdout.flush()
    except BrokenPipeError:  # Unless the output is redirected, Python reports it again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except (ValueError, TypeError, OSError, MemoryError, RuntimeError) as error:
        if os.environ.get("KIII_TRACEBACK"):
            raise
        print(f"kiii {name}: error: {str(error) or type(error).__name__}", file=sys.stderr)
        return 1
    return 0


def _options(command: Callable[..., None], flags: list[str]) -> dict[str, Any]:
    """A command's arguments, from its flags and from the YAML file that they may name."""
    import jsonargparse

    summary = (command.__doc__ or "").split("Args:")[0]
    parser = jsonargparse.ArgumentParser(prog=f"kiii {command.__name__}", description=summary)
    parser.add_argument("--config", action="config", help="A YAML file of these options.")
    names = parser.add_function_arguments(command, as_positional=True, as_group=False)
    declared = parser.get_defaults()
    defaults = {name: declared.get(name) for name in names}

    # Let --shard-rows stand for --shard_rows, and a bare --tileable for --tileable=true.
    for i, (flag, following) in enumerate(zip(flags, [*flags[1:], ""])):
        name, equals, value = flag.removeprefix("--").partition("=")
        if flag.startswith("--") and (name := name.replace("-", "_")) in defaults:
            bare = isinstance(defaults[name], bool) and following.lower() not in ("true", "false")
            flags[i] = f"--{name}=true" if bare and not equals else f"--{name}{equals}{value}"

    parsed = parser.parse_args(flags)
    for name, default in defaults.items():
        if parsed[name] is None and default is not None:
            raise ValueError(f"{name} is empty. Give it a value, or leave it out.")
    return {name: parsed[name] for name in defaults}
