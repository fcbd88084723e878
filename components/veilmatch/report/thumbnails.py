"""Small images of the crops in the worst errors."""

from collections.abc import Mapping

from PIL import Image

from veilmatch.core.crop import CropSpec
from veilmatch.data.selection import index_rows_by_key
from veilmatch.data.shards import CropStore
from veilmatch.evaluation.occlusion import CLEAN, Occlusion
from veilmatch.evaluation.worst_errors import ERROR_KINDS
from veilmatch.report.results import JsonObject

MAX_SIZE = (256, 112)


def draw_thumbnails(
    store: CropStore, crop_spec: CropSpec, errors: Mapping[str, JsonObject]
) -> dict[tuple[str, str], Image.Image]:
    """Return the crops that `errors` name, as they were compared, by condition name and key."""
    crops = {
        (occlusion, pair[side])
        for entry in errors.values()
        for side, occlusion in (
            ("first", CLEAN),
            ("second", Occlusion.from_json(entry["occlusion"])),
        )
        for kind in ERROR_KINDS.values()
        for pair in entry[kind]["pairs"]
    }
    rows, thumbnails = index_rows_by_key(store.keys, {key for _, key in crops}), {}
    for occlusion, key in crops:
        pixels = occlusion.apply(store.read([rows[key]]), [key], crop_spec).pixels[0]
        thumbnails[occlusion.name, key] = image = Image.fromarray(pixels.squeeze())
        image.thumbnail(MAX_SIZE)
    return thumbnails
