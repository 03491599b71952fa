import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps, ImageSequence, PngImagePlugin

from kiii_torch import TextureGenerator
from kiii_torch.cli import main
from kiii_torch.readers.images import read_image
from kiii_torch.texture import palette_from_image, seed_files

STORED = Path(__file__).parent / "fixtures" / "textures"
RAMP = np.arange(0, 240, 10, dtype=np.uint8).reshape(4, 6)


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def kiii(line):
    return main(["texture", *line.split()])


def assert_shows(path, expected):
    torch.testing.assert_close(read_image(path), expected, atol=0.51 / 255, rtol=0)


def frames_of(path):
    with Image.open(path) as file:
        return np.stack([frame.convert("RGB") for frame in ImageSequence.Iterator(file)]).astype(
            int
        )


def as_bytes(images):
    return (255 * images).round().byte().permute(0, 2, 3, 1).numpy()


@pytest.mark.parametrize("name", sorted(p.name for p in STORED.iterdir() if p.stem != "seed"))
def test_stored_files_come_back(name):
    """A name that starts with a commit was written by that release. Never write these again."""
    seed = ["--image", str(STORED / "seed.png")] if "photo" in name or "calib" in name else []
    assert main(["texture", "--again", str(STORED / name), "--out", "again.png", *seed]) == 0
    errors = np.abs(frames_of("again.png") - frames_of(STORED / name))
    assert errors.max() <= 1 and errors.mean() < 0.005  # Another processor may round otherwise.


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
        "--difference 0.2 --angle 40 --palette navy,gold",
        "--difference 0.2 --sheet true",
        "--as-printed true --start 2",
        "--frames 5 --fps 10",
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


@pytest.mark.parametrize("suffix", ["apng", "gif", "webp"])
def test_a_loop_holds_the_modules_frames_and_its_settings(suffix):
    assert kiii(f"--out a.{suffix} --frames 6 --count 2 --fps 15 --size [33,47] --block 200") == 0
    expected = TextureGenerator().animate(torch.full((1, 33, 47), 0.5), 6, count=2)
    for found, frame in zip(frames_of(f"a.{suffix}"), as_bytes(expected), strict=True):
        still = Image.fromarray(frame)
        still = still.quantize(256, Image.Quantize.MEDIANCUT) if suffix == "gif" else still
        still.save(f"still.{suffix}", quality=90, method=2)
        np.testing.assert_array_equal(found, frames_of(f"still.{suffix}")[0])
    with Image.open(f"a.{suffix}") as file:
        durations = [
            frame.convert("RGB").info["duration"] for frame in ImageSequence.Iterator(file)
        ]
        assert file.info["loop"] == 0 and sum(durations) == pytest.approx(400)
    assert kiii(f"--again a.{suffix} --out b.png") == 0
    np.testing.assert_array_equal(frames_of("b.png"), as_bytes(expected))


def test_a_still_becomes_a_loop_that_starts_with_it():
    assert (
        kiii("--out a.png --seed 4 --start 9 --size 8") == kiii("--again a.png --out b.apng") == 0
    )
    assert len(frames_of("b.apng")) == 120
    np.testing.assert_array_equal(frames_of("b.apng")[0], frames_of("a.png")[0])


def test_like_makes_variations_that_can_be_varied_again():
    assert kiii("--out a.png --seed 4 --start 9 --size 16") == kiii("--like a.png --count 3") == 0
    generator, plain = TextureGenerator(4).vary(2), torch.full((1, 16, 16), 0.5)
    assert_shows("textures/texture-4-0009-v2.png", generator(plain, start=9)[0])
    assert kiii("--like textures/texture-4-0009-v2.png --difference 0.1 --count 2") == 0
    assert_shows("textures/texture-4-0009-v2-v1.png", generator.vary(1, 0.1)(plain, start=9)[0])


def test_a_photographs_palette_is_stored_in_the_file():
    Path("seed.png").write_bytes((STORED / "seed.png").read_bytes())
    generator = TextureGenerator(palette=palette_from_image(read_image("seed.png"), 6))
    assert kiii("--palette-from seed.png --colours 6 --size 16 --out a.png") == 0
    Path("seed.png").unlink()
    assert kiii("--again a.png --out b.png") == 0
    assert_shows("b.png", generator(torch.full((1, 16, 16), 0.5))[0])


@given(st.integers(1, 30), st.integers(1, 30), st.integers(30, 90), st.integers(1, 90))
def test_an_enlarged_image_has_pillows_values(rows, columns, height, width):
    grey = np.random.default_rng(0).random((rows, columns), np.float32)
    image = seed_files.EnlargedImage(grey, height, width)
    strips = torch.cat([image[:, top : top + 7] for top in range(0, height, 7)], 1)
    expected = np.clip(ImageOps.fit(Image.fromarray(grey), (width, height)), 0, 1)
    np.testing.assert_allclose(strips[0], expected, atol=2e-7, rtol=0)


@pytest.mark.parametrize(
    "options", ["--tileable true --block 99", "--frames 3", "--as-printed true"]
)
def test_a_seed_image_that_is_not_held_whole_gives_the_same_pixels(options, monkeypatch):
    Image.fromarray(RAMP).save("ramp.png")
    assert kiii(f"--image ramp.png --size 24 --out a.png {options}") == 0
    monkeypatch.setattr(seed_files, "_MOST_HELD", 0)
    assert kiii(f"--image ramp.png --size 24 --out b.png {options}") == 0
    np.testing.assert_allclose(frames_of("a.png"), frames_of("b.png"), atol=1)


@pytest.mark.skipif(sys.platform != "linux", reason="It reads the peak memory from /proc.")
def test_memory_grows_with_neither_the_size_nor_the_frames():
    code = """if True:
        from kiii_torch.cli import main
        def peak(side, frames):
            loops = [f"--size 200 --frames {frames} --out a.{x}" for x in ("gif", "webp", "png")]
            for line in (f"--size {side} --out a.png", *loops):
                assert main(f"texture --overwrite --sweeps 2 {line}".split()) == 0
            return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
        print(-peak(400, 3) + peak(2000, 60))
    """
    # With this, glibc returns freed arrays to the system, and the peak does not depend on chance.
    environment = os.environ | {"MALLOC_MMAP_THRESHOLD_": "100000"}
    output = subprocess.check_output([sys.executable, "-c", code], env=environment)
    kilobytes = int(output.split()[-1])
    assert kilobytes < 6000  # The large picture has 12 MB of pixels, and each long loop has 7 MB.


def test_a_setting_from_a_later_version_is_named(capsys):
    info = PngImagePlugin.PngInfo()
    info.add_text("kiii texture", '{"options": {"gloss": 2}}')
    Image.fromarray(RAMP).save("a.png", pnginfo=info)
    assert kiii("--again a.png") == 1 and "unknown setting 'gloss'" in capsys.readouterr().err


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
        ("--out photo.jpg", "End the name in .png"),
        ("--out a.gif --sheet true", "A loop cannot take"),
        ("--out a.gif --count 9 --frames 5", "at least 9 frames"),
        ("--out a.gif --frames 1000000", "frames must be at most"),
        ("--out a.gif --fps 0", "fps"),
        ("--out a.gif --as-printed true", "cannot be animated"),
        ("--out a.webp --size [2,20000]", "A WebP side"),
        ("--as-printed true --size 4000", "keeps every pixel's state"),
        ("--like ramp.png --again ramp.png", "either --again or --like"),
        ("--difference 3", "difference"),
        ("--colours 3", "--palette-from"),
        ("--palette-from ramp.png --colours 9", "colours must be at most 8"),
        ("--palette-from ramp.png --palette moss", "either --palette or"),
        ("--out notes.txt", "not a folder"),
        ("--count 100000 --sheet true", "A sheet holds at most"),
    ],
)
def test_mistakes_get_a_message_and_no_file(line, message, capsys):
    Path("notes.txt").write_text("not a picture")
    Image.fromarray(RAMP).save("ramp.png")
    assert kiii(line) == 1 and message in capsys.readouterr().err
    assert sorted(path.name for path in Path().rglob("*.*")) == ["notes.txt", "ramp.png"]
