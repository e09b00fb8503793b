import numpy as np
import pytest
from PIL import Image

from tests.parsers.inputs.support import described, metadata_bytes, model_taking, prepared, with_metadata
from tfemu.errors import InputError
from tfemu.parsers.inputs import Preprocessing, prepare_inputs

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
GREY = PIXELS[..., 0]
BYTES = model_taking([1, 6, 8, 3], np.uint8)
FLOATS = model_taking([1, 6, 8, 3])


@pytest.fixture
def saved(tmp_path):
    def save(image=PIXELS, name="picture.png", **options):
        (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(tmp_path / name, **options)
        return tmp_path / name

    return save


@pytest.mark.parametrize("name", ["a.PNG", "a.bmp", "a.tiff", "a.ppm"])
def test_pixels_arrive_unchanged(saved, name):
    np.testing.assert_array_equal(prepared(BYTES, saved(name=name))[0], [PIXELS])


@pytest.mark.parametrize(
    ("shape", "picture", "expected"),
    [
        ([1, 3, 6, 8], PIXELS, PIXELS.transpose(2, 0, 1)),
        ([6, 8, 3], PIXELS, PIXELS),
        ([1, 6, 8, 3], GREY, GREY.repeat(3)),
        ([1, 6, 8, 1], GREY.astype(np.uint16) * 257, GREY),
        ([1, 6, 8], GREY, GREY),
        ([1, 48], GREY, GREY),
        ([1, 6, 8, 4], PIXELS, np.dstack([PIXELS, np.full_like(GREY, 255)])),
    ],
)
def test_layouts(saved, shape, picture, expected):
    array, _ = prepared(model_taking(shape, np.uint8), saved(picture))
    np.testing.assert_array_equal(array, expected.reshape(shape))


def test_a_palette_gives_its_colours(saved):
    image = Image.fromarray(PIXELS).quantize(64)
    np.testing.assert_array_equal(prepared(BYTES, saved(image, "a.gif"))[0], [image.convert("RGB")])


def test_transparency_is_laid_on_white(saved):
    array, note = prepared(BYTES, saved(np.dstack([PIXELS, np.zeros_like(GREY)])))
    assert (array == 255).all()
    assert "white" in note


def test_exif_rotation_is_undone(saved):
    exif = Image.Exif()
    exif[0x0112] = 6
    array, note = prepared(BYTES, saved(np.rot90(PIXELS), exif=exif))
    np.testing.assert_array_equal(array, [PIXELS])
    assert "upright" in note


def test_a_free_size_follows_the_picture(saved):
    model = model_taking([1, 1, 1, 3], np.uint8, shape_signature=[-1, -1, -1, 3])
    np.testing.assert_array_equal(prepared(model, saved())[0], [PIXELS])


@pytest.mark.parametrize(
    ("resize", "shape", "expected", "corner"),
    [
        ("crop", [1, 6, 6, 3], PIXELS[:, 1:7], (1 / 8, 0)),
        ("pad", [1, 8, 8, 3], np.pad(PIXELS, ((1, 1), (0, 0), (0, 0))), (0, -1 / 6)),
    ],
)
def test_cropping_and_padding_remember_their_window(saved, resize, shape, expected, corner):
    sample = prepare_inputs(model_taking(shape, np.uint8), saved(), Preprocessing(resize=resize))
    np.testing.assert_array_equal(sample.arrays[0], [expected])
    assert sample.picture.locate(0, 0) == pytest.approx(corner)


def test_default_ranges(saved):
    floats, note = prepared(FLOATS, saved())
    np.testing.assert_allclose(floats[0], PIXELS / 255, atol=1e-6)
    assert "guess" in note
    codes, _ = prepared(model_taking([1, 6, 8, 3], np.int8, scale=0.02), saved())
    np.testing.assert_array_equal(codes[0], PIXELS.astype(int) - 128)


def test_flags_outrank_metadata(saved):
    model = with_metadata(FLOATS, metadata_bytes([described(mean=[10, 20, 30], std=[2])]))
    np.testing.assert_array_equal(prepared(model, saved())[0][0], (PIXELS - np.array([10, 20, 30])) / 2)
    np.testing.assert_array_equal(prepared(model, saved(), std=(4,), bgr=True)[0][0], PIXELS[..., ::-1] / 4)


def test_per_channel_numbers_follow_channels_first(saved):
    array, _ = prepared(model_taking([1, 3, 6, 8]), saved(), mean=(1, 2, 3))
    np.testing.assert_array_equal(array[0, 2], PIXELS[..., 2] - 3.0)


@pytest.mark.parametrize(
    ("scale", "expected"), [(1 / 128, PIXELS), (1 / 32, np.rint((PIXELS - 127.5) / 127.5 * 32) + 128)]
)
def test_metadata_changes_bytes_only_by_more_than_rounding(saved, scale, expected):
    model = model_taking([1, 6, 8, 3], np.uint8, scale=scale, zero_point=128)
    model = with_metadata(model, metadata_bytes([described(mean=[127.5], std=[127.5])]))
    np.testing.assert_array_equal(prepared(model, saved())[0], [expected])


def test_an_array_of_bytes_is_taken_as_pixels():
    array, note = prepared(model_taking([1, 6, 8, 1], np.int8, scale=1 / 255), GREY)
    np.testing.assert_array_equal(array[0, ..., 0], GREY.astype(int) - 128)
    assert "taken as pixels" in note


def test_refusals(saved):
    path = saved()
    with pytest.raises(InputError, match="no height, width"):
        prepared(model_taking([1, 10]), path)
    with pytest.raises(InputError, match=r"each channel \(3 here\)"):
        prepared(FLOATS, path, mean=(1, 2))
    with pytest.raises(InputError, match="std must not be 0"):
        prepared(FLOATS, path, std=(0,))
    path.write_bytes(path.read_bytes()[:80])
    with pytest.raises(InputError, match="cannot be decoded"):
        prepared(FLOATS, path)
    path.write_text("<html>404</html>")
    with pytest.raises(InputError, match=r"not a readable \.png"):
        prepared(FLOATS, path)


def test_32_bit_pixels_have_no_known_range(tmp_path):
    Image.fromarray(np.full((8, 8), 200, np.int32)).save(tmp_path / "wide.tiff")
    with pytest.raises(InputError, match="32-bit pixels of unknown range"):
        prepared(model_taking([1, 8, 8, 1]), tmp_path / "wide.tiff")
