"""Running the kiii command inside the test's own process."""

import csv
import io
from contextlib import redirect_stderr, redirect_stdout

from kiii_torch.cli import main


def run(line, status=0, both=False):
    """The standard output of a command, its standard error if it is to fail, or `both`."""
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        assert main(line.split()) == status, err.getvalue()
    return err.getvalue() if status else out.getvalue() + err.getvalue() * both


def rows(text):
    return list(csv.reader(io.StringIO(text)))
