"""The explanation figure of one comparison. Axes: N nodes, H height, W width, C channels."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from veilmatch.core.crop import Crop
from veilmatch.core.protocols import Threshold
from veilmatch.report.canvas import Canvas, Marker
from veilmatch.report.evidence import Evidence
from veilmatch.report.style import (
    BLUE,
    BORDER_COLOR,
    MUTED_COLOR,
    ORANGE,
    TEXT_COLOR,
    VERMILION,
    format_frequency,
    format_rate,
)

MAX_RANKED_NODES = 10
WIDTH, MARGIN, GAP = 1200, 36, 16
CONTENT_WIDTH = WIDTH - 2 * MARGIN
HEADER_HEIGHT, HEADING_HEIGHT, LABEL_HEIGHT, FOOTER_HEIGHT = 176, 62, 34, 150


def draw_match(
    evidence: Evidence, crops: tuple[Crop, Crop], threshold: Threshold, labels: tuple[str, str]
) -> Image.Image:
    """Draw the decision, the counted and set-aside nodes, and the most and least similar nodes."""
    has_nodes = len(evidence.cosines_N) > 0
    aspect_ratio = evidence.crop_spec.width / evidence.crop_spec.height
    if has_nodes:
        # Omit the unannotated column for wide crops, so that they stay legible.
        column_count = 4 if aspect_ratio < 1.5 else 3
        width = (CONTENT_WIDTH - (column_count - 1) * GAP) / column_count
        body_height = HEADING_HEIGHT + 2 * (width / aspect_ratio + LABEL_HEIGHT)
    else:
        width = min(360 * aspect_ratio, (CONTENT_WIDTH - GAP) / 2)
        body_height = width / aspect_ratio + LABEL_HEIGHT
    canvas = Canvas(WIDTH, round(HEADER_HEIGHT + body_height + FOOTER_HEIGHT))
    _draw_decision(canvas, evidence.score, threshold, evidence.crop_spec.subject)
    _draw_score_scale(canvas, evidence.score, threshold, is_bounded=not _has_cohort(evidence))

    if has_nodes:
        tops = HEADER_HEIGHT + HEADING_HEIGHT + np.array([0, width / aspect_ratio + LABEL_HEIGHT])
        panels = [
            Panel(canvas, MARGIN + column * (width + GAP), tops, width, width / aspect_ratio)
            for column in range(column_count)
        ]
        if column_count == 4:
            panels[0].draw_heading("Compared crops", "Aligned, as input to the model")
            panels[0].draw_crops([crop.pixels for crop in crops])
        _draw_counted_nodes(panels[-3], evidence, crops, evidence.crop_spec.wraps)
        _draw_ranked_nodes(panels[-2], evidence, crops, is_top=True)
        _draw_ranked_nodes(panels[-1], evidence, crops, is_top=False)
        for top, letter, label in zip(tops, "AB", labels, strict=True):
            _draw_crop_label(
                canvas, MARGIN, top + width / aspect_ratio, CONTENT_WIDTH, letter, label
            )
    else:
        for side, (crop, letter, label) in enumerate(zip(crops, "AB", labels, strict=True)):
            left = (WIDTH + GAP) / 2 + (side - 1) * (width + GAP)
            canvas.draw_image(left, HEADER_HEIGHT, width, width / aspect_ratio, crop.pixels)
            _draw_crop_label(
                canvas, left, HEADER_HEIGHT + width / aspect_ratio, width, letter, label
            )
    _draw_notes(canvas, HEADER_HEIGHT + body_height + 10, evidence)
    return canvas.render()


def _has_cohort(evidence: Evidence) -> bool:
    return evidence.design.matching.cohort > 0


def _draw_decision(canvas: Canvas, score: float, threshold: Threshold, subject: str) -> None:
    is_match = score >= threshold.score
    decision, color = ("Match: same subject", BLUE) if is_match else ("No match", VERMILION)
    canvas.draw_box(0, 0, WIDTH, 8, color)
    canvas.draw_text(MARGIN, 54, decision, 34, weight="bold", color=color)
    frequency = format_frequency(threshold.rate)
    caveat = (
        f"At most about {frequency} pairs of different subjects should reach it."
        if is_match
        else f"Either this is another {subject}, or the images differ too much to be sure."
    )
    text = f"The score {'reaches' if is_match else 'is below'} the match threshold. {caveat}"
    canvas.draw_paragraph(MARGIN, 98, 490, text, 15)


def _draw_score_scale(
    canvas: Canvas, score: float, threshold: Threshold, *, is_bounded: bool
) -> None:
    left, right, y = 600, WIDTH - MARGIN, 72
    values = [0, 1 if is_bounded else 2 * threshold.score, score, threshold.score]
    padding = 0.22 * (max(values) - min(values)) or 1
    score_x, threshold_x = np.interp(
        [score, threshold.score], [min(values) - padding, max(values) + padding], [left, right]
    )
    canvas.draw_box(left, y, threshold_x - left, 26, "#f8e0cc")
    canvas.draw_box(threshold_x, y, right - threshold_x, 26, "#cfe5f2")
    canvas.draw_text(left + 8, y + 13, "different", 12)
    canvas.draw_text(right - 8, y + 13, "same", 12, align="right")
    # Use enough digits to distinguish the score from the threshold.
    digits = next((n for n in range(2, 7) if round(score, n) != round(threshold.score, n)), 2)
    canvas.draw_box(threshold_x - 1, y - 3, 2, 38, TEXT_COLOR)
    canvas.draw_text(
        threshold_x, y + 48, f"threshold {threshold.score:.{digits}f}", 14, align="center"
    )
    rate = f"for a {format_rate(threshold.rate)} false match rate"
    canvas.draw_text(threshold_x, y + 67, rate, 12, color=MUTED_COLOR, align="center")
    canvas.draw_marker(score_x, y - 6, "triangle", 16, TEXT_COLOR)
    canvas.draw_text(
        score_x, y - 30, f"score {score:.{digits}f}", 17, weight="bold", align="center"
    )


@dataclass(frozen=True, eq=False)
class Panel:
    """A column of the figure, which shows both crops."""

    canvas: Canvas
    left: float
    tops: NDArray[np.float64]
    width: float
    height: float

    def draw_heading(self, title: str, subtitle: str = "") -> None:
        self.canvas.draw_text(self.left, self.tops[0] - 42, title, 15, weight="bold")
        self.canvas.draw_text(self.left, self.tops[0] - 19, subtitle, 12.5, color=MUTED_COLOR)

    def draw_crops(self, images: list[NDArray[np.uint8]]) -> None:
        for top, pixels in zip(self.tops, images, strict=True):
            self.canvas.draw_image(self.left, top, self.width, self.height, pixels)

    def to_canvas_points(self, positions_2N2: NDArray[np.float32]) -> NDArray[np.float64]:
        origins_212 = np.array([[(self.left, top)] for top in self.tops])
        return origins_212 + positions_2N2 * (self.width, self.height)

    def draw_markers(
        self, points: NDArray[np.float64], size: float, *, is_positive: bool, marker: Marker
    ) -> None:
        color, edge_color = (BLUE, "white") if is_positive else (ORANGE, TEXT_COLOR)
        for x, y in points.reshape(-1, 2).tolist():
            self.canvas.draw_marker(x, y, marker, size * 1.15, edge_color)
            self.canvas.draw_marker(x, y, marker, size * 0.92, color)


def _draw_counted_nodes(
    panel: Panel, evidence: Evidence, crops: tuple[Crop, Crop], wraps: bool
) -> None:
    is_counted_N = evidence.is_counted_N
    panel.draw_heading(f"{is_counted_N.sum()} of {len(is_counted_N)} nodes counted")
    panel.draw_crops(
        [
            _fade_set_aside_regions(crop.pixels, positions_N2, is_counted_N, wraps)
            for crop, positions_N2 in zip(crops, evidence.positions_2N2, strict=True)
        ]
    )
    points_2N2 = panel.to_canvas_points(evidence.positions_2N2)
    size = min(13, 0.42 * np.sqrt(panel.width * panel.height / len(is_counted_N)))
    for is_positive, text, offset in (True, "counted", 7), (False, "set aside", 100):
        marker: Marker = "circle" if is_positive else "cross"
        panel.draw_markers(
            points_2N2[:, is_counted_N == is_positive], size, is_positive=is_positive, marker=marker
        )
        x, y = panel.left + offset, panel.tops[0] - 19
        panel.draw_markers(np.array([x, y]), 12, is_positive=is_positive, marker=marker)
        panel.canvas.draw_text(x + 12, y, text, 12.5, color=MUTED_COLOR)


def _fade_set_aside_regions(
    pixels_HWC: NDArray[np.uint8],
    positions_N2: NDArray[np.float32],
    is_counted_N: NDArray[np.bool_],
    wraps: bool,
) -> NDArray[np.uint8]:
    """Fade each pixel whose nearest node was set aside."""
    height, width = pixels_HWC.shape[:2]
    dx_WN = np.abs(np.arange(width)[:, None] + 0.5 - width * positions_N2[:, 0]).astype(np.float32)
    dy_HN = np.abs(np.arange(height)[:, None] + 0.5 - height * positions_N2[:, 1]).astype(
        np.float32
    )
    if wraps:
        dx_WN = np.minimum(dx_WN, width - dx_WN)
    nearest_HW = np.array([(dx_WN**2 + dy_N**2).argmin(1) for dy_N in dy_HN])
    faded_HWC = (0.3 * pixels_HWC + 0.7 * 245).astype(np.uint8)
    return np.where(is_counted_N[nearest_HW, None], pixels_HWC, faded_HWC)


def _draw_ranked_nodes(
    panel: Panel, evidence: Evidence, crops: tuple[Crop, Crop], *, is_top: bool
) -> None:
    """Draw the most or least similar visible nodes: at most half, so the sets are disjoint."""
    order = np.argsort(-evidence.cosines_N, kind="stable")
    if evidence.is_visible_N.sum() >= 2:
        order = order[evidence.is_visible_N[order]]
    indices = (order if is_top else order[::-1])[: min(MAX_RANKED_NODES, len(order) // 2)]
    first, last = evidence.cosines_N[indices[[0, -1]]]
    adverb = "most" if is_top else "least"
    if len(indices) == 1:
        panel.draw_heading(f"The {adverb} similar node", f"Cosine similarity {first:z.2f}")
    else:
        subtitle = f"Cosine similarity {first:z.2f} to {last:z.2f}"
        panel.draw_heading(f"The {len(indices)} {adverb} similar nodes", subtitle)
    panel.draw_crops([crop.pixels for crop in crops])
    points_2N2 = panel.to_canvas_points(evidence.positions_2N2[:, indices])
    color = BLUE if is_top else ORANGE
    for ends_22 in points_2N2.swapaxes(0, 1):
        panel.canvas.draw_line(ends_22, color)
    panel.draw_markers(
        points_2N2,
        17 if is_top else 15,
        is_positive=is_top,
        marker="circle" if is_top else "square",
    )
    text_color = "white" if is_top else TEXT_COLOR
    for points_N2 in points_2N2:
        for rank, (x, y) in enumerate(points_N2, 1):
            panel.canvas.draw_text(x, y, str(rank), 10, text_color, "bold", "center")


def _draw_crop_label(
    canvas: Canvas, x: float, y: float, width: float, letter: str, label: str
) -> None:
    canvas.draw_text(x, y + 15, letter, 13, weight="bold")
    canvas.draw_label(x + 18, y + 15, width - 18, label, 13)


def _draw_notes(canvas: Canvas, top: float, evidence: Evidence) -> None:
    subject, matching = evidence.crop_spec.subject, evidence.design.matching
    score_note = f"The whole {subject} has a similarity of {evidence.global_cosine:.2f}"
    if not len(evidence.cosines_N):
        node_note = f"This model compares each {subject} as a whole. It has no nodes to set aside."
        score_note += "."
    else:
        node_note = "Each node is a small region, compared between A and B. "
        if matching.dynamic:
            node_note += (
                "Nodes with a similarity below this pair's mean are set aside, whether they are "
                "occluded or different. So some nodes are counted even for different subjects: "
                "what matters is their similarity."
            )
        elif evidence.design.graph.uses_segmenter:
            node_note += (
                "The model detects occlusion, and a node that is occluded in either image is set "
                "aside. Similarity is at most 1, and near 0 for different subjects."
            )
        else:
            node_note += "This model counts every node, even an occluded one."
        counted_N = evidence.cosines_N[evidence.is_counted_N]
        mean_text = f"The counted nodes average {counted_N.sum() / max(1, len(counted_N)):.2f}"
        score_note = (
            f"{score_note} and makes up {matching.global_weight:.0%} of the score. "
            f"{mean_text} and make up {1 - matching.global_weight:.0%}."
            if matching.global_weight
            else f"{mean_text}. More counted nodes allow a higher score."
        )
        if matching.global_weight == 1:
            score_note = (
                f"The whole {subject} has a similarity of {evidence.global_cosine:.2f}, which is "
                "the basis of the score. The nodes only show where the two images look alike."
            )
            if not _has_cohort(evidence) and abs(evidence.score - evidence.global_cosine) > 0.005:
                score_note += " Both faces appear to be masked, so the score is scaled down."
        if matching.structure_weight:
            score_note += " Differences in node layout lower the score."
    if evidence.rotation:
        score_note += f" The crops align best at a rotation of {abs(evidence.rotation) * 360:.0f}°."
    if _has_cohort(evidence):
        score_note += (
            " The score is then normalized by the similarity of A and B to other subjects."
        )
    canvas.draw_box(MARGIN, top, CONTENT_WIDTH, 1, BORDER_COLOR)
    notes = {"How to read this": node_note, "How the score is computed": score_note}
    for column, (title, text) in enumerate(notes.items()):
        x = MARGIN + column * (CONTENT_WIDTH + GAP) / 2
        canvas.draw_text(x, top + 24, title, 14, weight="bold")
        canvas.draw_paragraph(x, top + 48, CONTENT_WIDTH / 2 - 2 * GAP, text, 13, color=MUTED_COLOR)
