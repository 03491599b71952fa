"""``python -m kiii_torch`` is ``kiii``, for launchers such as torchrun."""

from kiii_torch.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
