from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from kiii_torch import TextureGenerator
from kiii_torch.cli import main
from kiii_torch.readers.images import read_image

RAMP = np.arange(0, 240, 10, dtype=np.uint8).reshape(4, 6)


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def kiii(line):
    return main(["texture", *line.split()])


def assert_shows(path, expected):
    torch.testing.assert_close(read_image(path), expected, atol=0.51 / 255, rtol=0)


def test_files_are_the_modules_images():
    assert kiii("--count 2 --start 5 --seed 3 --size [20,30] --tileable true") == 0
    images = TextureGenerator(3, True)(torch.full((1, 20, 30), 0.5), 2, 5)
    paths = sorted(Path("textures").iterdir())
    assert [path.name for path in paths] == ["texture-3-0005.png", "texture-3-0006.png"]
    for path, image in zip(paths, images):
        assert_shows(path, image)


def test_hex_colours_are_not_taken_for_a_comment():
    assert kiii("--out red.png --size 16 --palette #000000,#550000,#aa0000,#ff0000") == 0
    assert read_image("red.png").amax((1, 2)).gt(0).tolist() == [True, False, False]


def test_grey_writes_the_three_outputs():
    assert kiii("--count 1 --size 16 --grey true") == 0
    for part, plane in enumerate(TextureGenerator(palette="m1")(torch.full((1, 16, 16), 0.5))[0]):
        assert_shows(f"textures/texture-0-0000-{part + 1}.png", plane[None])


def test_a_sheet_holds_consecutive_images():
    assert kiii("--out sheet.png --count 6 --columns 2 --size 16") == 0
    images, sheet = TextureGenerator()(torch.full((1, 16, 16), 0.5), 6), read_image("sheet.png")
    assert sheet.shape == (3, 56, 36) and (sheet[:, 40:, 20:] - images[5]).abs().max() < 1 / 255


@pytest.mark.parametrize(
    "options",
    [
        "--palette #000000,#803010,#f0a030,#ffffff --grain 0.1 --window [1,2,0.5,0.5]",
        "--sheet true --rate 3.9",
    ],
)
def test_a_png_can_be_made_again(options):
    assert kiii(f"--count 3 --size 16 --seed 9 {options}") == 0
    last = max(Path("textures").iterdir())
    assert kiii(f"--again {last} --out again.png") == 0
    assert Path("again.png").read_bytes() == last.read_bytes()


def test_again_takes_a_new_size_and_palette_and_asks_for_the_seed_image(capsys):
    Image.fromarray(RAMP).save("ramp.png")
    assert kiii("--image ramp.png --seed 2 --start 4 --out a.png") == 0
    assert_shows("a.png", TextureGenerator(2)(read_image("ramp.png"), start=4)[0])
    assert kiii("--again a.png --out b.png") == 1 and "'ramp.png'" in capsys.readouterr().err
    assert kiii("--again a.png --image ramp.png --size 8 --palette moss --out b.png") == 0
    assert kiii("--seed 2 --start 4 --image ramp.png --size 8 --palette moss --out c.png") == 0
    assert torch.equal(read_image("b.png"), read_image("c.png"))


def test_nothing_is_overwritten_unasked(capsys):
    Path("texture-0-0001.png").write_text("mine")
    assert kiii("--out . --count 2 --size 8") == 1 and "--overwrite" in capsys.readouterr().err
    assert [path.read_text() for path in Path().iterdir()] == ["mine"]
    assert kiii("--out . --count 2 --size 8 --overwrite true") == 0
    assert read_image("texture-0-0001.png").shape == (3, 8, 8)


def test_the_sample_configuration_runs():
    config = Path(__file__).parents[1] / "configs" / "texture-tiles.yaml"
    assert main(["texture", "--config", str(config), "--size", "8"]) == 0
    assert len(list(Path("tiles").iterdir())) == 4


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--size 0", "size must be at least 1"),
        ("--size 100000", "size must be at most"),
        ("--rate 5", "logistic rate"),
        ("--count 0", "count"),
        ("--window [0,0,0,1]", "window"),
        ("--image missing.jpg", "Cannot read missing.jpg"),
        ("--image notes.txt", "Cannot read notes.txt"),
        ("--again notes.txt", "Cannot read the settings"),
        ("--again ramp.png", "holds no settings"),
        ("--out photo.jpg", "only PNG"),
        ("--out notes.txt", "not a folder"),
        ("--count 100000 --sheet true", "A sheet holds at most"),
    ],
)
def test_mistakes_get_a_message_and_no_file(line, message, capsys):
    Path("notes.txt").write_text("not a picture")
    Image.fromarray(RAMP).save("ramp.png")
    assert kiii(line) == 1 and message in capsys.readouterr().err
    assert sorted(path.name for path in Path().rglob("*.*")) == ["notes.txt", "ramp.png"]


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("L", "png"), ("P", "gif"), ("LA", "png"), ("RGBA", "png"), ("CMYK", "tif"), ("RGB", "bmp")],
)
def test_every_mode_reads_as_the_same_greys(mode, suffix):
    Image.fromarray(RAMP).convert(mode).save(f"a.{suffix}")
    np.testing.assert_allclose(read_image(f"a.{suffix}", grey=True)[0], RAMP / 255, atol=1e-6)


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
def test_16_bits_are_kept(suffix):
    deep = RAMP.astype(np.uint16) * 257 + 3
    # Older Pillows write a 16-bit PGM only from 32-bit integers.
    Image.fromarray(deep.astype(np.int32) if suffix == "pgm" else deep).save(f"a.{suffix}")
    np.testing.assert_allclose(read_image(f"a.{suffix}")[0], deep / 65535, atol=1e-6)


@pytest.mark.parametrize("suffix", ["jpg", "tif", "png"])
def test_a_photograph_is_turned_upright(suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(RAMP).save(f"a.{suffix}", exif=exif)
    upright = np.rot90(RAMP, -1) / 255
    np.testing.assert_allclose(read_image(f"a.{suffix}", grey=True)[0], upright, atol=0.02)


def test_what_is_transparent_shows_white():
    Image.new("RGBA", (2, 2), (255, 0, 0, 51)).save("a.png")
    Image.fromarray(RAMP).convert("P").save("b.png", transparency=0)
    assert read_image("a.png")[:, 0, 0].tolist() == pytest.approx([1, 0.8, 0.8])
    assert read_image("b.png", grey=True)[0, 0, :2].tolist() == pytest.approx([1, 10 / 255])


def test_a_light_seed_image_is_put_on_white_too():
    drawing = Image.new("RGBA", (16, 16))
    drawing.paste((230, 230, 230, 255), (4, 4, 12, 12))
    drawing.save("clear.png")
    Image.alpha_composite(Image.new("RGBA", (16, 16), "white"), drawing).convert("L").save(
        "flat.png"
    )
    for name in ("clear", "flat"):
        assert (
            main(["texture", "--image", f"{name}.png", "--count", "1", "--out", f"{name}-out.png"])
            == 0
        )
    np.testing.assert_array_equal(*(Image.open(f"{name}-out.png") for name in ("clear", "flat")))


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "gif", "webp"])
def test_a_file_cut_short_is_refused(suffix):
    path = Path(f"a.{suffix}")
    Image.fromarray(np.random.default_rng(0).integers(256, size=(64, 64), dtype=np.uint8)).save(
        path
    )
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(ValueError, match="Cannot read"):
        read_image(path)
