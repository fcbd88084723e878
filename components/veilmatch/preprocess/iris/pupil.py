"""Detects pupils: dark disks with a sharp, circular edge."""

# Axes: A rays, S steps along a ray, T candidate circles.

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from veilmatch.preprocess.iris.geometry import (
    Boundary,
    Floats,
    Grayscale,
    downscale_image,
    get_uniform_angles,
    sample_image,
)

SEARCH_SIZE = 200  # blob detection runs on a copy of about this size
THRESHOLD_FRACTIONS = (0.06, 0.15, 0.3)  # from the minimum (0) to the upper quartile (1)
MIN_RADIUS = 8.0  # pixels
MIN_CONTRAST = 6.0  # gray levels
MIN_SUPPORT = 0.55
HIGH_SUPPORT = 0.8

ANGLES = get_uniform_angles(96)
RADII = np.linspace(0.6, 1.7, 67)
TRIPLES = (np.arange(0, 96, 2)[:, None, None] + np.outer((12, 20, 32), range(3))).reshape(
    -1, 3
) % 96


@dataclass(frozen=True)
class Pupil:
    boundary: Boundary
    level: float  # median gray level
    support: float  # the fraction of the boundary's rays that are inliers


def find_pupils(image: Grayscale) -> Iterator[Pupil]:
    """Yield pupil candidates: those with high support as they are found, then the others."""
    yielded: list[Boundary] = []

    def is_new(disk: Boundary) -> bool:
        return all(
            disk.compute_distance(known) + abs(disk.radius - known.radius) > known.radius / 3
            for known in yielded
        )

    for variant in _generate_variants(image):
        for pupil in _fit_candidates(variant, filter(is_new, _find_dark_blobs(variant))):
            if is_new(pupil.boundary):
                yielded.append(pupil.boundary)
                yield pupil


def _fit_candidates(image: Grayscale, blobs: Iterator[Boundary]) -> Iterator[Pupil]:
    deferred = []
    for blob in blobs:
        # An eyelid displaces the blob, so the second fit starts from the first fit's center.
        if (initial := _fit_boundary(image, blob)) and (
            pupil := _fit_boundary(image, initial.boundary)
        ):
            if pupil.support >= HIGH_SUPPORT:
                yield pupil
            elif pupil.support >= MIN_SUPPORT:
                deferred.append(pupil)
    yield from sorted(deferred, key=lambda pupil: -pupil.support * pupil.boundary.radius**0.5)


def _generate_variants(image: Grayscale) -> Iterator[Grayscale]:
    """Yield `image`, then its morphological opening: a ring of reflections can split a pupil."""
    yield image
    side = max(image.shape) // 40 | 1
    yield cv2.morphologyEx(image, cv2.MORPH_OPEN, np.ones((side, side), np.uint8))


def _find_dark_blobs(image: Grayscale) -> Iterator[Boundary]:
    """Yield the largest disks inscribed in the dark areas. Eyelashes are too thin for one."""
    factor = max(1, round(max(image.shape) / SEARCH_SIZE))
    small = cv2.blur(downscale_image(image, factor), (2, 2))
    minimum, upper_quartile = cv2.blur(small, (5, 5)).min(), np.percentile(small[::2, ::2], 75)
    for fraction in THRESHOLD_FRACTIONS:
        dark = (small <= minimum + fraction * (upper_quartile - minimum)).astype(np.uint8)
        contours, hierarchy = cv2.findContours(dark, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
        reflections = [
            contour
            for index, contour in enumerate(contours)
            if (parent := hierarchy[0, index, 3]) >= 0
            and cv2.contourArea(contour)
            < min(dark.size / 100, cv2.contourArea(contours[parent]) / 3)
        ]
        cv2.drawContours(dark, reflections, -1, (1,), cv2.FILLED)
        dark[[0, -1]] = dark[:, [0, -1]] = 0
        distances = cv2.distanceTransform(dark, cv2.DIST_L2, 5)
        for _ in range(2):
            _, radius, _, (x, y) = cv2.minMaxLoc(distances)
            if radius * factor < 0.7 * MIN_RADIUS:
                break
            yield Boundary(x, y, radius).scale_by(factor)
            cv2.circle(distances, (x, y), int(2 * radius), (0,), cv2.FILLED)


def _fit_boundary(image: Grayscale, estimate: Boundary) -> Pupil | None:
    """Fit a boundary to the dark-to-light edge points on rays from the center of `estimate`."""
    estimate = Boundary(estimate.x, estimate.y, estimate.radius)
    rays_AS: Grayscale = sample_image(
        image, *estimate.compute_points(ANGLES[:, None], RADII)
    ).astype(np.float32)
    rays_AS = cv2.GaussianBlur(rays_AS, (5, 1), 1.0)
    level = float(np.median(rays_AS[:, :8]))
    contrast = float(np.median(rays_AS[:, 36:50])) - level
    if contrast < MIN_CONTRAST:
        return None
    # Clipping at the iris's level keeps reflections and eyelids from outweighing the edge.
    intensity_AS = np.clip((rays_AS - level) / contrast, 0, 0.8)
    gradient_AS = intensity_AS[:, 4:] - intensity_AS[:, :-4]
    gradient_AS *= 1 - np.cumsum(intensity_AS, axis=1)[:, :-4] / np.arange(5, len(RADII) + 1)
    step_A = gradient_AS.argmax(axis=1)
    has_edge_A = gradient_AS.max(axis=1) > 0.15
    x_A, y_A = estimate.translate_by(-estimate.x, -estimate.y).compute_points(
        ANGLES, RADII[step_A + 2]
    )

    # RANSAC with fixed samples: keep the circle through three points that has most inliers.
    design_A3 = np.stack([2 * x_A, 2 * y_A, np.ones_like(x_A)], axis=1)
    target_A = x_A**2 + y_A**2
    systems_T33 = design_A3[TRIPLES] + 1e-6 * np.eye(3)
    circles_T3 = np.linalg.solve(systems_T33, target_A[TRIPLES, None])[..., 0]
    x_T1, y_T1, constant_T1 = np.split(circles_T3, 3, axis=1)
    radius_T1 = np.sqrt(np.abs(constant_T1 + x_T1**2 + y_T1**2))
    residual_TA = (
        np.sqrt((x_A - x_T1) ** 2 + (y_A - y_T1) ** 2) - radius_T1
    )  # np.hypot is far slower
    tolerance = max(1.0, 0.045 * estimate.radius)
    inlier_TA = (np.abs(residual_TA) < tolerance) & has_edge_A & (radius_T1 < 2 * estimate.radius)
    best = inlier_TA.sum(axis=1).argmax()
    inlier_A, x, y = inlier_TA[best], x_T1[best, 0], y_T1[best, 0]

    for _ in range(3):
        if inlier_A.mean() < 0.25:
            return None
        distance_A, terms_A5 = (
            np.hypot(x_A - x, y_A - y),
            _compute_fourier_basis(np.arctan2(y_A - y, x_A - x)),
        )
        # Ridge regularization keeps a partly occluded pupil circular.
        normal_55 = terms_A5[inlier_A].T @ terms_A5[inlier_A] + np.diag([0, 0.01, 0.01, 4, 4])
        fit_5 = np.linalg.solve(normal_55, terms_A5[inlier_A].T @ distance_A[inlier_A])
        inlier_A = (np.abs(terms_A5 @ fit_5 - distance_A) < tolerance) & has_edge_A
        radius, x, y = fit_5[0], x + fit_5[1], y + fit_5[2]
    if not max(MIN_RADIUS, 0.6 * estimate.radius) <= radius <= 1.8 * estimate.radius:
        return None
    ellipticity = float(fit_5[3] / radius), float(fit_5[4] / radius)
    boundary = Boundary(float(estimate.x + x), float(estimate.y + y), float(radius), ellipticity)
    return Pupil(boundary, level, float(inlier_A.mean()))


def _compute_fourier_basis(angles: Floats) -> Floats:
    terms = [function(order * angles) for order in (1, 2) for function in (np.cos, np.sin)]
    return np.stack([np.ones_like(angles), *terms], axis=1)
