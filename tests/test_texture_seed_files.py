"""Seed images in the forms in which people have them."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from kiii_torch.cli import main
from kiii_torch.readers.images import read_image

RAMP = np.arange(0, 240, 10, dtype=np.uint8).reshape(4, 6)


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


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
