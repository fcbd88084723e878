"""The model card: the README of a model directory."""

from veilmatch.artifacts.model_directory import ModelDirectory
from veilmatch.backbones.settings import BackboneSettings
from veilmatch.errors import UnsupportedRate


def render_model_card(
    model: ModelDirectory, source: BackboneSettings, validation_calibrates: bool
) -> str:
    """Return Markdown that describes the model, its default rates and its limitations."""
    graph, table = model.config.design.graph, model.calibration
    graph_summary = f"{graph.nodes} nodes"
    graph_summary += f", R = {graph.radius:.3g}" * graph.attention
    graph_summary += "; occluders are segmented and inpainted" * graph.visibility
    facts = {
        "Model id": f"`{model.id}`",
        "Backbone": _describe_backbone(source),
        "Graph": graph_summary if graph.enabled else "none",
        "Calibration": f"{table.people:,} identities, {table.impostor_pairs:,} impostor pairs",
        "Default false match rate": _describe_default_rate(model),
        "Default false-positive identification rate": f"{table.fpir * 100:g}%",
    }
    paragraphs = [
        f"# A veilmatch {model.crop_spec.subject} model",
        model.config.demonstration
        and "**This model is a demonstration.** Its training set is too small for it to be "
        "reliable. Do not use it for decisions about people.",
        "| | |\n|---|---|\n" + "\n".join(f"| {name} | {fact} |" for name, fact in facts.items()),
        "Thresholds were calibrated on identities outside the training split. Each is the "
        "strictest over clean, occluded and identically masked pairs. The "
        "rates hold for similar subjects and "
        "cameras; check others with `veilmatch evaluate`.",
        not model.scorer.gate.quality_model
        and "It has no quality model, so the rates do not hold if both images are degraded.",
        validation_calibrates
        and "The validation identities also set the thresholds. They guided tuning too, which can "
        "make the target rates slightly optimistic.",
        "There is no liveness check: a picture of a subject matches that subject. The directory "
        "holds no subject's template. The terms of the training data and of any pretrained "
        "weights apply to it.",
    ]
    return "\n\n".join(text for text in paragraphs if isinstance(text, str)) + "\n"


def _describe_backbone(source: BackboneSettings) -> str:
    name = " ".join(filter(None, (source.name, source.variant)))
    if not source.pretrained:
        return f"{name}, trained from scratch"
    return f"{name}, with {'supplied' if source.weights else "its publisher's"} weights"


def _describe_default_rate(model: ModelDirectory) -> str:
    try:
        return f"{model.calibration.get_pair_threshold().rate * 100:g}%"
    except UnsupportedRate as error:
        return f"none. {error}"
