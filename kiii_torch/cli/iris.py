"""``kiii iris``"""

from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from kiii_torch import files
from kiii_torch.cli import output


def iris(
    repeats: int = 10,
    seed: int = 0,
    device: str = "cpu",
    json: Path | None = None,
    figures: Path | None = None,
    overwrite: bool = False,
) -> None:
    """Run the Iris protocol of Obayashi et al. (2016), and print its Tables II to VIII.

    Args:
        repeats: How many random splits into 40 training and 10 test flowers a class.
        seed: The seed of the splits.
        device: The torch device, such as cpu or cuda.
        json: Also write the results to this file.
        figures: Also draw the counterparts of Figures 2 and 5 to 7 into this folder.
        overwrite: Replace files that this command did not write.
    """
    from kiii_torch.iris import format_tables, reproduce

    if figures:
        figures.mkdir(parents=True, exist_ok=True)
        for number in "2567":
            output.check_figure(figures / f"figure{number}.png", "iris", overwrite)
    if json:
        output.check_json(json, "iris", overwrite)
    results = reproduce(repeats, seed, device, progress=True)
    if json:
        output.save_json(results, json, "iris")
    if figures:
        _save_figures(figures)
    print(format_tables(results))


def _save_figures(folder: Path) -> None:
    """Draw the figures, and add the signature that lets this command replace them later."""
    from kiii_torch.iris import draw_figures

    info = PngInfo()
    info.add_text("Creator", output.signature("iris"))
    with TemporaryDirectory() as scratch:
        draw_figures(Path(scratch))
        for path in Path(scratch).iterdir():
            with Image.open(path) as image, files.atomic(folder / path.name) as file:
                image.save(file, "png", pnginfo=info, dpi=image.info["dpi"])
