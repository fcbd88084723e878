"""SCRFD, the ArcFace aligner, and the search for an image's orientation with either detector."""

import numpy as np
import onnx
import pytest
from PIL import Image
from skimage.transform import SimilarityTransform

from benchmarks.peer_insightface import load_insightface
from recognizer_fixtures import SUBJECTS
from veilmatch import NoSubjectFound
from veilmatch.preprocess.aligners import ARCFACE_LANDMARKS, align_for_arcface
from veilmatch.preprocess.choose import choose
from veilmatch.preprocess.decode import read_photo
from veilmatch.preprocess.detectors.base import Detection
from veilmatch.preprocess.detectors.scrfd import ScrfdDetector
from veilmatch.preprocess.face import FaceCropper
from veilmatch.preprocess.warp import ImagePyramid

DETECTOR_FILE = "scrfd_500m_bnkps.onnx"


@pytest.fixture(scope="module")
def graphs(insightface_pack):
    return {"scrfd": insightface_pack / DETECTOR_FILE}


@pytest.fixture(scope="module")
def portrait(lfw_path):
    return Image.open(lfw_path("Tom_Ridge", 1))


def find_central_crop(cropper, image):
    return choose(cropper.find(image := read_photo(image)), image, "central")


@pytest.mark.parametrize("seed", range(5))
def test_arcface_aligner_equals_least_squares_similarity(seed):
    rng, template = np.random.default_rng(seed), ARCFACE_LANDMARKS.view(float).reshape(5, 2)
    pose = SimilarityTransform(scale=rng.uniform(0.5, 3), rotation=rng.uniform(-3, 3))
    points = pose(template + rng.normal(0, 5, (5, 2))) + 300
    corners = np.array([[0, 0], [1, 0], [1, 1]])
    expected = SimilarityTransform.from_estimate(points, template).inverse(112 * corners - 0.5)
    box = align_for_arcface(Detection(None, points, 1))
    np.testing.assert_allclose(box.transform_points(corners), expected, atol=1e-6)


def test_detections_equal_insightfaces_at_the_same_input(graphs, insightface_pack, portrait):
    pixels = np.array(portrait.resize((128, 128)))
    detector = load_insightface(insightface_pack).det_model
    [expected], [landmarks] = detector.detect(pixels[..., ::-1].copy(), input_size=(128, 128))
    [face] = ScrfdDetector(graphs).detect_faces(ImagePyramid(pixels))
    np.testing.assert_allclose([*face.box.bounds, face.confidence], expected, atol=1e-3)
    np.testing.assert_allclose(face.landmarks - 0.5, landmarks, atol=1e-3)


def test_outputs_without_batch_axis_give_same_detections(graphs, portrait):
    model = onnx.load(graphs["scrfd"])
    for index, output in enumerate(model.graph.output):
        model.graph.node.append(
            onnx.helper.make_node("Flatten", [output.name], [f"o{index}"], axis=2)
        )
        output.CopyFrom(onnx.helper.make_tensor_value_info(f"o{index}", 1, None))
    image = ImagePyramid(np.array(portrait)[20:230])
    [actual] = ScrfdDetector({"scrfd": model.SerializeToString()}).detect_faces(image)
    [expected] = ScrfdDetector(graphs).detect_faces(image)
    np.testing.assert_array_equal(actual.landmarks, expected.landmarks)


def test_small_faces_are_found_beside_a_large_one(graphs, portrait):
    image = Image.new("RGB", (4000, 3000), "gray")
    image.paste(portrait.resize((2800, 2800)))
    for top in range(0, 3000, 600):
        image.paste(portrait.resize((150, 150)), (3500, top))
    crops = FaceCropper(graphs, "scrfd", "arcface").find(read_photo(image))
    assert [crop.box[0] > 3500 for crop in crops] == [False] + [True] * 5


@pytest.mark.parametrize("side", [40, 112, 600])
def test_tight_crop_is_found_and_padded_with_black(graphs, portrait, side):
    image = portrait.crop((88, 90, 165, 175)).resize((side, side))
    [crop] = FaceCropper(graphs, "scrfd", "arcface").find(read_photo(image))
    assert 0.4 < crop.valid.mean() < 0.9
    assert not crop.pixels[~crop.valid].any()


@pytest.mark.parametrize("detector", ["scrfd", "mtcnn"])
@pytest.mark.parametrize(("aligner", "size"), [("arcface", 112), ("facenet", 160)])
def test_rotated_image_gives_upright_crop(graphs, lfw_path, detector, aligner, size):
    cropper = FaceCropper(graphs if detector == "scrfd" else None, detector, aligner)
    for name in SUBJECTS[:3]:
        pixels = np.array(Image.open(lfw_path(name, 1)))[15:, :230]
        expected = find_central_crop(cropper, pixels)
        assert expected.pixels.shape == (size, size, 3)
        left, top, right, bottom = map(round, expected.box)
        region = np.zeros(pixels.shape[:2], bool)
        region[top:bottom, left:right] = True
        for quarter_turns in (1, 2, 3):
            crop = find_central_crop(cropper, np.rot90(pixels, quarter_turns))
            # The crop resembles the upright one more than any rotation of it.
            errors = [
                np.abs(np.rot90(crop.pixels, turns) - expected.pixels.astype(int)).mean()
                for turns in range(4)
            ]
            assert errors[0] < 0.6 * min(errors[1:])
            rows, columns = np.rot90(region, quarter_turns).nonzero()
            box = columns.min(), rows.min(), columns.max(), rows.max()
            assert crop.box == pytest.approx(box, abs=20)


@pytest.mark.parametrize("shape", [(20, 20), (250, 250), (24, 5000), (900, 1200)])
def test_noise_has_no_face(graphs, shape):
    pixels = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    with pytest.raises(NoSubjectFound):
        FaceCropper(graphs, "scrfd", "arcface").find(read_photo(pixels))
