"""The ``kiii`` command. Each subcommand is a typed function in the module of the same name."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version

COMMANDS = {
    "iris": "reproduce the Iris tables of Obayashi et al. (2016)",
    "fit": "train a model on a table, series or folders of images, and save it",
    "predict": "apply a saved model, and print CSV",
    "features": "turn a large table or array into features, in shards",
    "simulate": "run rest, stimulus and rest, and draw the result",
    "texture": "generate textures as PNG files",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status. Mistakes get a message and no traceback."""
    argv = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser("kiii", description="Freeman's olfactory KIII model.")
    parser.add_argument("--version", action="version", version=version("kiii_torch"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    name = parser.parse_args(argv[:1] or ["--help"]).command

    try:
        from jsonargparse import auto_cli

        command = getattr(import_module(f"{__name__}.{name}"), name)
        auto_cli(
            command, argv[1:], prog=f"kiii {name}", config_help="A YAML file of these options."
        )
        sys.stdout.flush()
    except BrokenPipeError:  # The reader has left. Python would complain again when it exits.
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
