import subprocess
import sys
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image, ImageDraw
from sklearn.datasets import load_sample_images

from veilmatch.backbones.facenet import FaceNet
from veilmatch.errors import NoSubjectFound, SeveralSubjects, WeightsError
from veilmatch.preprocess.choose import choose, sort_left_to_right
from veilmatch.preprocess.crop import FACE
from veilmatch.preprocess.decode import read_photo
from veilmatch.preprocess.face import FaceCropper

FIXTURES = Path(__file__).parents[1] / "fixtures"
SYNTHETIC_FACE = FIXTURES / "format1/face/images/0_0.jpg"


@pytest.fixture(scope="module")
def cropper():
    return FaceCropper()


@pytest.fixture(scope="module")
def portraits(shared_data):
    """One image each of six subjects in LFW's first fold."""
    lines = (shared_data / "lfw" / "pairs.txt").read_text().splitlines()[1:301]
    names = list(dict.fromkeys(line.split()[0] for line in lines))[:6]
    directory = shared_data / "lfw" / "lfw-deepfunneled"
    return [Image.fromarray(read_photo(directory / n / f"{n}_0001.jpg").pixels) for n in names]


@pytest.fixture(scope="module")
def crop_face(cropper):
    def crop_face(source):
        image = read_photo(source)
        return choose(cropper.find(image), image)

    return crop_face


@pytest.fixture(scope="module")
def compute_cosines(facenet_weights, portraits, crop_face):
    """Return a function from a crop to its FaceNet cosine with each subject's portrait."""
    network = FaceNet(FACE).eval()
    network.load_pretrained(facenet_weights)

    @torch.inference_mode()
    def embed(crop):
        vector = network(torch.tensor(crop.pixels).permute(2, 0, 1)[None].float())[0]
        return vector / vector.norm()

    gallery = torch.stack([embed(crop_face(image)) for image in portraits])
    return lambda crop: (gallery @ embed(crop)).numpy()


def encode_image(image, format, orientation=None):
    stream, tags = BytesIO(), Image.Exif()
    if orientation:
        tags[ExifTags.Base.Orientation] = orientation
    image.save(stream, format, **({"exif": tags.tobytes()} if orientation else {}))
    return stream.getvalue()


def convert_to_16_bits(image, gain):
    return Image.fromarray(np.array(image.convert("L"), np.uint16) * gain)


VARIANTS = {
    **{
        format: lambda image, format=format: encode_image(image, format)
        for format in ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "AVIF")
    },
    **{
        f"orientation {number}": lambda image, number=number, transpose=transpose: encode_image(
            image.transpose(Image.Transpose[transpose]), "JPEG", number
        )
        for number, transpose in {
            2: "FLIP_LEFT_RIGHT",
            3: "ROTATE_180",
            4: "FLIP_TOP_BOTTOM",
            5: "TRANSPOSE",
            6: "ROTATE_90",
            7: "TRANSVERSE",
            8: "ROTATE_270",
        }.items()
    },
    "PGM": lambda image: encode_image(image.convert("L"), "PPM"),
    "16-bit": lambda image: encode_image(convert_to_16_bits(image, 257), "PNG"),
    "12-bit": lambda image: encode_image(convert_to_16_bits(image, 16), "PPM"),
    "palette": lambda image: encode_image(image.quantize(), "PNG"),
    "alpha": lambda image: encode_image(
        image.convert("RGBA").rotate(5, Image.Resampling.BICUBIC), "PNG"
    ),
    "CMYK": lambda image: encode_image(image.convert("CMYK"), "JPEG"),
    "array": np.array,
    "rotated left": lambda image: image.rotate(35, Image.Resampling.BICUBIC),
    "rotated right": lambda image: image.rotate(-35, Image.Resampling.BICUBIC),
    "half size": lambda image: image.reduce(2),
    "fills the frame": lambda image: image.crop((70, 60, 180, 195)),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_variant_matches_same_subject(portraits, crop_face, compute_cosines, variant):
    genuine, *impostors = compute_cosines(crop_face(VARIANTS[variant](portraits[0])))
    assert genuine > 0.85
    assert max(impostors) < 0.5


def test_crop_is_accepted_as_input(portraits, crop_face, compute_cosines):
    for index, portrait in enumerate(portraits):
        assert compute_cosines(crop_face(crop_face(portrait).pixels))[index] > 0.85


def test_48_megapixel_image_gives_box_in_original_pixels(portraits, crop_face, compute_cosines):
    large = Image.new("RGB", (8000, 6000), "gray")
    large.paste(portraits[0].resize((2000, 2000)), (5000, 1000))
    crop = crop_face(encode_image(large, "JPEG"))
    expected = np.array(crop_face(portraits[0]).box) * 8 + (5000, 1000) * 2
    assert crop.box == pytest.approx(expected, abs=60)
    assert compute_cosines(crop)[0] > 0.9


def test_box_is_stable_under_face_mask(portraits, crop_face, compute_cosines):
    for index, portrait in enumerate(portraits):
        masked = portrait.copy()
        outline = [(80, 135), (125, 124), (170, 135), (163, 175), (125, 194), (87, 175)]
        ImageDraw.Draw(masked).polygon(outline, fill=(150, 190, 220))
        crop = crop_face(masked)
        assert crop.box == pytest.approx(crop_face(portrait).box, abs=20)
        assert compute_cosines(crop).argmax() == index


def test_every_small_face_in_a_group_is_found(portraits, cropper, compute_cosines):
    group = Image.new("RGB", (1200, 800), "gray")
    for index, portrait in enumerate(portraits):
        group.paste(portrait.crop((60, 30, 190, 220)).resize((52, 76)), (100 + 170 * index, 350))
    image = read_photo(group)
    crops = cropper.find(image)
    assert [compute_cosines(crop).argmax() for crop in sort_left_to_right(crops)] == list(range(6))
    areas = [(right - left) * (bottom - top) for left, top, right, bottom in (c.box for c in crops)]
    assert areas == sorted(areas, reverse=True)
    with pytest.raises(SeveralSubjects):
        choose(crops, image)


def test_padding_is_not_valid(portraits, crop_face):
    assert crop_face(portraits[0]).valid.all()
    crop = crop_face(portraits[0].crop((80, 0, 250, 250)))
    assert crop.pixels.shape == (160, 160, 3)
    assert not crop.valid[:, 0].any()
    assert crop.valid[:, 50:].all()


def test_grayscale_faces_that_fill_the_image_are_found(shared_data, cropper):
    images = [read_photo(file) for file in sorted(shared_data.glob("orl/*/1.pgm"))]
    assert [len(cropper.find(image)) for image in images] == [1] * 40


def test_image_without_face_raises_with_label(cropper):
    rng = np.random.default_rng(0)
    blank = [np.full((250, 250, 3), level, np.uint8) for level in (0, 128, 255)]
    shapes = [(1, 1), (19, 19), (20, 20), (20, 3000), (3000, 3), (160, 160), (480, 640)]
    noise = [rng.integers(2, 256, (*shape, 3), np.uint8) for shape in shapes]
    for index, pixels in enumerate([*blank, *noise, *load_sample_images().images]):
        with pytest.raises(NoSubjectFound, match=f"^input {index}: "):
            cropper.find(read_photo(pixels, label=f"input {index}"))


def test_result_does_not_depend_on_batch(portraits, cropper):
    images = [read_photo(p) for p in (portraits[1], np.zeros((90, 90), np.uint8), portraits[0])]
    _, error, crops = cropper.find_all(images)
    assert isinstance(error, NoSubjectFound)
    np.testing.assert_array_equal(crops[0].pixels, cropper.find(images[2])[0].pixels)


def test_heic_with_exif_rotation_gives_same_box_as_jpeg(crop_face):
    box = crop_face(FIXTURES / "heic/synthetic_face.heic").box
    assert box == pytest.approx(crop_face(SYNTHETIC_FACE).box, abs=4)


def test_graph_files_replace_torch_extra(cropper, tmp_path, monkeypatch):
    graphs = {name: tmp_path / f"{name}.onnx" for name in cropper.graphs}
    for name, graph in cropper.graphs.items():
        graphs[name].write_bytes(graph)
    monkeypatch.setitem(sys.modules, "facenet_pytorch", None)
    with pytest.raises(WeightsError, match=r"facenet_pytorch.*`torch` extra.*Recognizer\.load"):
        FaceCropper()
    image = read_photo(SYNTHETIC_FACE)
    [actual], [expected] = FaceCropper(graphs).find(image), cropper.find(image)
    np.testing.assert_array_equal(actual.pixels, expected.pixels)


def test_building_graphs_does_not_import_torch():
    script = """
import sys
from veilmatch.preprocess.detectors.mtcnn_graphs import build_mtcnn_graphs
build_mtcnn_graphs()
assert not {"torch", "scipy"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
