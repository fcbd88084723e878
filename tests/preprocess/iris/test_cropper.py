import cv2
import numpy as np
import pytest

from veilmatch.baselines.log_gabor import LogGabor
from veilmatch.core.crop import CropBatch, Photo
from veilmatch.device import to_tensors
from veilmatch.errors import NoSubjectFound
from veilmatch.preprocess import CROPPERS
from veilmatch.preprocess.crop import IRIS
from veilmatch.preprocess.iris.cropper import find_irises
from veilmatch.preprocess.iris.eyes import detect_eyes
from veilmatch.preprocess.iris.geometry import Boundary
from veilmatch.preprocess.iris.rubber_sheet import compute_strip_coordinates, unwrap_iris

PUPIL, LIMBUS = Boundary(164, 118, 36), Boundary(160, 120, 96)


def create_image(grayscale, scale=1.0):
    return Photo(np.dstack([grayscale] * 3), "eye.png", scale)


def find_crops(grayscale, scale=1.0):
    return CROPPERS["iris"]().find(create_image(grayscale, scale))


def read_grayscale(file):
    return cv2.imread(str(file), cv2.IMREAD_GRAYSCALE)


def generate_smooth_noise(shape, size, seed=0):
    field = cv2.GaussianBlur(np.random.default_rng(seed).normal(size=shape), (0, 0), size)
    return field / field.std()


def draw_eye(
    pupil=PUPIL, limbus=LIMBUS, shape=(240, 320), eyelids=(-9, 9), texture=8, reflection_count=1
):
    """`eyelids` are the heights of the eyelid edges, in iris radii below the center."""
    y, x = np.indices(shape)
    eye = np.full(shape, 200.0)
    iris = np.hypot(x - limbus.x, y - limbus.y) < limbus.radius
    eye[iris] = (110 + texture * generate_smooth_noise(shape, limbus.radius / 50))[iris]
    eye[np.hypot(x - pupil.x, y - pupil.y) < pupil.radius] = 25
    for angle in np.arange(reflection_count) * 2 * np.pi / reflection_count:
        reflection_x, reflection_y = pupil.compute_points(angle, 0.5)
        eye[np.hypot(x - reflection_x, y - reflection_y) < pupil.radius / 8] = 255
    u, v = (x - limbus.x) / limbus.radius, (y - limbus.y) / limbus.radius
    upper, lower = eyelids[0] + 0.2 * u**2, eyelids[1] - 0.2 * u**2
    eye[v < upper] = 50  # the eyelashes
    eye[(v < upper - 0.1) | (v > lower)] = 170
    return cv2.GaussianBlur(eye, (0, 0), 0.8).astype(np.uint8)


def draw_eye_with_dense_reflections():
    eye = draw_eye(eyelids=(-0.6, 0.7))
    y, x = np.indices(eye.shape)
    eye[(eye > 70) & (x % 4 < 2) & (y % 3 < 2) & (np.hypot(x - 164, y - 118) > 42)] = 255
    return eye


def score_crops(crops, others):
    method = LogGabor(IRIS)
    codes = (method.encode(to_tensors(CropBatch.stack(batch))) for batch in (crops, others))
    return method.score(*codes).numpy()


@pytest.mark.parametrize("shape", [(240, 320), (480, 640), (1200, 1600)])
@pytest.mark.parametrize("seed", range(4))
def test_known_circles_are_recovered(shape, seed):
    rng = np.random.default_rng(seed)
    radius = rng.uniform(0.22, 0.42) * shape[0]
    x, y = np.array(shape[::-1]) * rng.uniform(0.45, 0.55, 2)
    dx, dy = radius * rng.uniform(-0.07, 0.07, 2)
    pupil = Boundary(x + dx, y + dy, radius * rng.uniform(0.25, 0.6))
    limbus = Boundary(x, y, radius)
    (iris,) = find_irises(
        create_image(draw_eye(pupil, limbus, shape, reflection_count=8 if seed % 2 else 1))
    )
    for actual, drawn, tolerance in ((iris.pupil, pupil, 0.015), (iris.limbus, limbus, 0.03)):
        expected = pytest.approx((drawn.x, drawn.y, drawn.radius), abs=tolerance * radius)
        assert (actual.x, actual.y, actual.radius) == expected
    assert iris.valid.mean() > 0.85


def test_crop_matches_spec_and_box_is_in_original_pixels():
    (crop,) = find_crops(draw_eye(), scale=3.0)
    assert (crop.pixels.shape, crop.pixels.dtype) == ((128, 256, 1), np.uint8)
    assert (crop.valid.shape, crop.valid.dtype) == ((128, 256), np.bool_)
    assert crop.box == pytest.approx(3 * np.array([64.5, 24.5, 256.5, 216.5]), abs=6)


def test_strip_runs_outward_from_pupil_and_clockwise_from_right():
    y, x = np.indices((240, 320), dtype=np.float32)
    strip_x, strip_y = unwrap_iris(x, PUPIL, LIMBUS), unwrap_iris(y, PUPIL, LIMBUS)
    for row, column in [(0, 0), (127, 0), (40, 64), (90, 200)]:
        radius, direction = (row + 0.5) / 128, np.exp(2j * np.pi * (column + 0.5) / 256)
        point = (1 - radius) * (164 + 118j + 36 * direction) + radius * (
            160 + 120j + 96 * direction
        )
        actual = strip_x[row, column], strip_y[row, column]
        assert actual == pytest.approx((point.real, point.imag), abs=0.05)


def test_eyelids_eyelashes_and_reflections_are_masked_but_crypts_are_not():
    eye = draw_eye(eyelids=(-0.6, 0.7))
    cv2.line(eye, (205, 60), (210, 105), 20, 2)
    cv2.circle(eye, (100, 130), 5, 255, -1)
    cv2.circle(eye, (220, 140), 4, 40, -1)
    (iris,) = find_irises(create_image(eye))
    x, y = compute_strip_coordinates(iris.pupil, iris.limbus)
    u, v = (x - 160) / 96, (y - 120) / 96
    occluded = (v < -0.6 + 0.2 * u**2) | (v > 0.7 - 0.2 * u**2)
    assert iris.valid[occluded].mean() < 0.01
    assert iris.valid[~occluded].mean() > 0.85
    assert not iris.valid[np.hypot(x - 209, y - 96) < 1].any()
    assert not iris.valid[np.hypot(x - 100, y - 130) < 4].any()
    assert iris.valid[np.hypot(x - 220, y - 140) < 4].all()


def test_pixels_outside_image_are_masked():
    (iris,) = find_irises(create_image(draw_eye()[60:]))
    _, y = compute_strip_coordinates(iris.pupil, iris.limbus)
    assert (y < 0).mean() > 0.05
    assert not iris.valid[y < 0].any()


@pytest.mark.parametrize("columns", [-10, 6])
def test_eye_rotation_shifts_strip(shared_data, columns):
    eye = read_grayscale(shared_data / "iitd/001/01_L.jpg")
    clockwise = cv2.getRotationMatrix2D((130, 140), -columns * 360 / 256, 1)
    rotated = cv2.warpAffine(eye, clockwise, (320, 240), borderMode=cv2.BORDER_REPLICATE)
    (before,), (after,) = find_crops(eye), find_crops(rotated)
    rings = [crop.pixels[15:80, :, 0].astype(float) for crop in (before, after)]
    errors = {s: np.abs(np.roll(rings[0], s, axis=1) - rings[1]).mean() for s in range(-20, 21)}
    assert min(errors, key=errors.get) == columns
    assert score_crops([before], [after]) > 0.85


def test_genuine_scores_exceed_impostor_scores(shared_data):
    first, second = (
        [
            find_crops(read_grayscale(shared_data / f"iitd/{n:03}/{image}_L.jpg"))[0]
            for n in range(5, 90, 7)
        ]
        for image in ("01", "03")
    )
    scores = score_crops(first, second)
    assert scores.diagonal().min() > 0.67 > scores[~np.eye(len(scores), dtype=bool)].max()


@pytest.mark.parametrize(
    "transform",
    [
        lambda eye: cv2.resize(eye, (640, 480)),
        lambda eye: cv2.resize(eye, (160, 120), interpolation=cv2.INTER_AREA),
        lambda eye: np.pad(eye, ((200, 40), (60, 260)), constant_values=150),
        lambda eye: (0.4 * cv2.GaussianBlur(eye, (0, 0), 1.2) + 50).astype(np.uint8),
    ],
    ids=["enlarged", "reduced", "off-center", "blurred and dim"],
)
def test_iris_matches_after_simulated_sensor_change(shared_data, transform):
    eye = read_grayscale(shared_data / "iitd/033/04_L.jpg")
    (transformed,) = find_crops(transform(eye))
    assert score_crops([transformed], find_crops(eye)) > 0.85


def test_face_image_gives_one_crop_per_eye(shared_data):
    face = cv2.resize(read_grayscale(shared_data / "orl/s1/1.pgm"), None, fx=22, fy=22)[700:1700]
    eyes = [read_grayscale(shared_data / f"iitd/{n}/01_L.jpg") for n in ("033", "044")]
    corners = [(440, 320), (1210, 310)]
    for eye, (left, top) in zip(eyes, corners, strict=True):
        face[top : top + 240, left : left + 320] = eye
    crops = sorted(find_crops(face, scale=2.0), key=lambda crop: crop.box)
    assert len(crops) == 2
    for crop, eye, corner in zip(crops, eyes, corners, strict=True):
        (expected,) = find_crops(eye)
        assert crop.box == pytest.approx(2 * np.add(expected.box, corner * 2), abs=8)
        assert score_crops([crop], [expected]) > 0.85
    regions = detect_eyes(face)
    for left, top in corners:
        assert any(
            rows.start < top + 120 < rows.stop and columns.start < left + 160 < columns.stop
            for rows, columns in regions
        )


@pytest.mark.parametrize(
    ("create_input", "reason"),
    [
        (lambda: np.zeros((240, 320), np.uint8), "no pupil"),
        (lambda: np.full((480, 640), 255, np.uint8), "no pupil"),
        (lambda: np.random.default_rng(0).integers(0, 256, (240, 320), np.uint8), "no pupil"),
        (lambda: np.zeros((80, 40_000), np.uint8), "no pupil"),
        (lambda: np.zeros((1, 1), np.uint8), "image is too small"),
        (lambda: draw_eye(eyelids=(0.1, 0.1)), "no pupil"),
        (lambda: draw_eye(Boundary(160, 120, 13), Boundary(160, 120, 30)), "iris is too small"),
        (lambda: draw_eye(limbus=Boundary(160, 120, 400)), "no iris"),
        (lambda: draw_eye(texture=0), "no texture"),
        (draw_eye_with_dense_reflections, "too little iris"),
        (lambda: find_crops(draw_eye())[0].pixels[..., 0], "unwrapped strip"),
    ],
)
def test_errors_name_image_and_reason(create_input, reason):
    image = create_input()
    with pytest.raises(NoSubjectFound, match=f"^eye.png: .*{reason}"):
        find_crops(image)


@pytest.mark.parametrize("size", [2, 5, 12, 30])
def test_smooth_noise_is_rejected(size):
    noise = (
        110
        + 50 * generate_smooth_noise((240, 320), size, seed=size)
        + 4 * generate_smooth_noise((240, 320), 1)
    )
    with pytest.raises(NoSubjectFound):
        find_crops(noise.clip(0, 255).astype(np.uint8))


def test_faces_and_closed_eye_are_rejected(shared_data):
    files = [
        *sorted(shared_data.glob("lfw/lfw-deepfunneled/Aa*/*_0001.jpg")),
        *sorted(shared_data.glob("orl/s1?/1.pgm")),
        shared_data / "lfw/lfw-deepfunneled/Abdul_Rahman/Abdul_Rahman_0001.jpg",  # a round beard
        shared_data / "lfw/lfw-deepfunneled/Abel_Pacheco/Abel_Pacheco_0004.jpg",  # a microphone
        shared_data / "iitd/087/02_L.jpg",
    ]
    results = CROPPERS["iris"]().find_all([create_image(read_grayscale(file)) for file in files])
    assert {type(result) for result in results} == {NoSubjectFound}
