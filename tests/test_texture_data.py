import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import tv_tensors
from torchvision.transforms import v2

from kiii_torch import TextureDataset
from kiii_torch.texture import RandomTextureBlend, contact_sheet


def test_an_item_depends_only_on_seed_and_index():
    data, index = TextureDataset(10**18, 7, (20, 30), seed=4), 10**17 + 3
    image, label = data[index]
    assert image.shape == (3, 20, 30) and label == index % 7 and image.std() > 0.05
    torch.manual_seed(1)
    assert torch.equal(image, TextureDataset(index + 1, 7, (20, 30), seed=4)[-1][0])
    assert not torch.equal(image, data[index + 7][0])
    assert not torch.equal(image, TextureDataset(10**18, 7, (20, 30), seed=5)[index][0])


def test_workers_make_the_same_items():
    data = TextureDataset(6, 3, 16, transform=v2.Grayscale(), target_transform=float)
    images, labels = map(torch.cat, zip(*DataLoader(data, 2, num_workers=2)))
    assert torch.equal(images, torch.stack([image for image, _ in data]))
    assert images.shape == (6, 1, 16, 16) and labels.tolist() == [0, 1, 2, 0, 1, 2]


def test_classes_can_be_told_apart_by_pattern_and_not_by_colour():
    images, labels = next(iter(DataLoader(TextureDataset(160, 10, 64), 160)))
    grey = images.mean(1)
    spectra = torch.fft.rfft2(grey - grey.mean((1, 2), keepdim=True)).abs().flatten(1)

    def nearest_mean_accuracy(features):
        means = features[:80].unflatten(0, (8, 10)).mean(0)
        return (torch.cdist(features[80:], means).argmin(1) == labels[80:]).float().mean()

    assert nearest_mean_accuracy(torch.nn.functional.normalize(spectra)) > 0.5
    assert nearest_mean_accuracy(images.mean((2, 3))) < 0.3


@pytest.mark.parametrize("size", [0, -3, 2.5, (4, 4, 4), 10**6, "64"])
def test_a_bad_size_is_named(size):
    with pytest.raises((ValueError, TypeError), match="size"):
        TextureDataset(size=size)


def test_the_blend_has_its_strength_in_every_form():
    def blend(image, strength=0.25):
        torch.manual_seed(0)
        return RandomTextureBlend((strength, strength))(image)

    pixels = torch.randint(256, (3, 20, 24), dtype=torch.uint8)
    texture = blend(pixels / 255, 1)
    expected = 0.75 * pixels / 255 + 0.25 * texture
    assert texture.std() > 0.05
    torch.testing.assert_close(blend(pixels / 255), expected)
    torch.testing.assert_close(blend(pixels) / 255, expected, atol=1 / 255, rtol=0)
    assert torch.equal(v2.functional.pil_to_tensor(blend(v2.ToPILImage()(pixels))), blend(pixels))
    assert torch.equal(blend(pixels.expand(2, -1, -1, -1))[1], blend(pixels))
    assert blend(Image.new("L", (9, 7))).mode == "L"


def test_the_blend_leaves_all_but_images_alone():
    sample = {
        "image": tv_tensors.Image(torch.zeros(3, 16, 16)),
        "mask": tv_tensors.Mask(torch.ones(16, 16)),
        "boxes": tv_tensors.BoundingBoxes([[1, 2, 3, 4]], format="XYXY", canvas_size=(16, 16)),
        "label": torch.tensor(3),
    }
    result = RandomTextureBlend()(sample)
    assert isinstance(result["image"], tv_tensors.Image) and result["image"].std() > 0
    assert all(result[key] is sample[key] for key in ("mask", "boxes", "label"))
    assert RandomTextureBlend(p=0)(sample)["image"] is sample["image"]


def test_the_blend_differs_between_workers_and_epochs():
    data = TextureDataset(1, size=16, transform=RandomTextureBlend((1, 1)))
    loader = DataLoader(data, sampler=[0, 0], num_workers=2)
    images = torch.cat([image for _ in range(2) for image, _ in loader])
    assert torch.pdist(images.flatten(1)).min() > 1


def test_the_blend_names_what_it_cannot_take():
    with pytest.raises(ValueError, match="1 or 3"):
        RandomTextureBlend()(torch.zeros(8, 8, 3))
    with pytest.raises(ValueError, match="convert"):
        RandomTextureBlend()(Image.new("P", (8, 8)))
    with pytest.raises(ValueError, match="strength"):
        RandomTextureBlend((0.5, 0.2))


def test_a_contact_sheet_runs_along_its_rows():
    sheet = contact_sheet((torch.arange(5.0) / 255).view(5, 1, 1, 1).expand(5, 1, 6, 10))
    assert sheet.size == (38, 16)
    assert [sheet.getpixel(at)[0] for at in ((28, 0), (14, 10), (28, 10))] == [2, 4, 255]
