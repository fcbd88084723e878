"""The worst false matches and false non-matches at the model's default threshold."""

from veilmatch.report.blocks import Block, Cell, Collapsible, ImagePair, PairGrid, Section
from veilmatch.report.plots import encode_webp
from veilmatch.report.results import Condition, JsonObject, Results

KINDS = {
    "false_matches": ("False matches", "impostor_pairs", "impostor pairs were accepted"),
    "false_non_matches": ("False non-matches", "genuine_pairs", "genuine pairs were rejected"),
}


def build_errors_section(results: Results) -> Section:
    blocks: list[Block] = []
    for condition in results.main_conditions:
        if errors := results.errors.get(condition.name):
            grids = [_build_grid(results, condition, errors[kind], kind) for kind in KINDS]
            badge = Cell(f"threshold {errors['threshold']:.4g}")
            blocks.append(Collapsible(f"{condition.label} probes", grids, badge, not blocks))
    introduction = (
        "The highest-scoring impostor pairs that the model’s default threshold accepts, and the "
        "lowest-scoring genuine pairs that it rejects, with at most one pair for the same "
        "identities. Check them for wrong labels. The second image of each pair is the probe."
    )
    if not results.thumbnails:
        introduction += " Images are left out."
    return Section("Worst errors", introduction, blocks)


def _build_grid(results: Results, condition: Condition, errors: JsonObject, kind: str) -> PairGrid:
    title, count_key, outcome = KINDS[kind]
    caption = f"{errors['count']:,} of {condition.metrics[count_key]:,} {outcome}."
    if errors["failed"]:
        caption += f" Of these, {errors['failed']:,} had no score, and are not shown."
    pairs = []
    for pair in errors["pairs"]:
        keys = pair["first"], pair["second"]
        images = [
            encode_webp(key, results.thumbnails[name, key])
            for name, key in zip(("clean", condition.name), keys, strict=True)
            if results.thumbnails
        ]
        pairs.append(ImagePair(f"Score {pair['score']:.4g}", keys, images))
    return PairGrid(title, pairs, caption)
