"""Reproduce the Iris tables: python training/iris.py --config configs/iris.yaml"""

from jsonargparse import auto_cli

from kiii_torch.iris import format_tables, reproduce


def main(repeats: int = 10, seed: int = 0, device: str = "cpu") -> None:
    """Run the protocol of Obayashi et al. (2016) on `repeats` random splits."""
    print(format_tables(reproduce(repeats, seed, device, progress=True)))


if __name__ == "__main__":
    auto_cli(main)
