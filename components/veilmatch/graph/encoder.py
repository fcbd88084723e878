"""The DGR encoder: crops to templates without cohort statistics.

Axes: B images, V views, N nodes, C channels, H and W a size, D a vector's width, K occlusion
conditions, F the features that they are classified from.
"""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from veilmatch.backbones.base import build_backbone
from veilmatch.backbones.pooling import average_pool
from veilmatch.core.config import DgrConfig
from veilmatch.core.crop import CropSpec
from veilmatch.core.pooling import MAX_TEXTURE_CHANNELS, create_texture_pooling
from veilmatch.core.template import Template
from veilmatch.errors import SettingsError
from veilmatch.graph.adapters import OcclusionAdapters
from veilmatch.graph.generator import NodeLocator
from veilmatch.graph.geometry import sample_nodes, sample_rotated_nodes
from veilmatch.graph.node_lda import NodeLda
from veilmatch.graph.segat import SeGat
from veilmatch.graph.segmenter import OcclusionSegmenter
from veilmatch.graph.trunk_cache import TrunkCache, TrunkOutput
from veilmatch.graph.views import RotatedViews
from veilmatch.matching.geometry import compute_adjacency, get_view_rotations
from veilmatch.matching.normalization import CONDITIONS

# Conditions are classified from a pooled occlusion map or, with no segmenter, a pooled feature map.
OCCLUSION_POOL_SIZE, FEATURE_POOL_SIZE = 8, 2


class DgrEncoder(nn.Module):
    vector_mean_D: Tensor
    map_mean_CHW: Tensor
    map_std_C: Tensor
    median_norm: Tensor | None
    condition_weight_KF: Tensor
    condition_bias_K: Tensor
    rotations_V: Tensor

    def __init__(self, design: DgrConfig, crop_spec: CropSpec, model_id: str = "") -> None:
        super().__init__()
        graph, matching = design.graph, design.matching
        if matching.shifts and not crop_spec.wraps:
            raise SettingsError(
                f"matching.shifts must be 0 for a {crop_spec.subject}, whose crop does not wrap; "
                f"got {matching.shifts}."
            )
        self.design = design
        self.crop_spec = crop_spec
        self.model_id = model_id
        # Both apply only to a frozen trunk.
        self.trunk_cache: TrunkCache | None = None
        self.training_trunk: Callable[[Tensor], Tensor] | None = None  # a quantized copy
        self.backbone = build_backbone(design.backbone, crop_spec)
        channels = self.backbone.map_channels
        self.node_lda: NodeLda | None = None
        self.segat: SeGat | None = None
        self.reduce: nn.Module = nn.Identity()
        if graph.enabled:
            self.locator = NodeLocator(channels, graph, crop_spec)
            if graph.whiten:
                self.node_lda = NodeLda(graph.nodes, channels, graph.node_size)
            if graph.attention:
                self.segat = SeGat(graph.node_size if graph.whiten else channels, graph)
            elif not graph.whiten:
                self.reduce = nn.Linear(channels, graph.node_size, bias=False)
        self.segmenter: OcclusionSegmenter | None = None
        self.adapters: OcclusionAdapters | None = None
        if graph.uses_segmenter:
            self.segmenter = OcclusionSegmenter(crop_spec).requires_grad_(False)
        if graph.uses_adapters and graph.repair_width:
            self.adapters = OcclusionAdapters(self.backbone, graph.repair_width)
        width = OCCLUSION_POOL_SIZE**2 if self.segmenter else channels * FEATURE_POOL_SIZE**2
        for name, initial_value in {
            "vector_mean_D": torch.zeros(self.backbone.vector_size),
            "map_mean_CHW": torch.empty(0),
            "map_std_C": torch.empty(0),
            "median_norm": torch.ones(()) if self.segmenter and matching.min_strength else None,
            "condition_weight_KF": torch.zeros(len(CONDITIONS), width),
            "condition_bias_K": torch.zeros(len(CONDITIONS)),
        }.items():
            self.register_buffer(name, initial_value)
        rotations_V = torch.tensor(get_view_rotations(matching, crop_spec.width))
        self.register_buffer("rotations_V", rotations_V, persistent=False)

    def forward(self, pixels_BHWC: Tensor) -> Template:
        """Return the templates of uint8 crops, with an empty `cohort_stats`."""
        return self.extract_features(pixels_BHWC)[0]

    def extract_features(self, pixels_BHWC: Tensor) -> tuple[Template, Tensor]:
        """Return the templates, and the (B, F) inputs of the condition classifier."""
        map_BCHW, occlusion_B1HW = self._run_trunk(pixels_BHWC)
        pooled_BF = (
            F.adaptive_avg_pool2d(occlusion_B1HW.float(), OCCLUSION_POOL_SIZE)
            if self.segmenter
            else F.adaptive_avg_pool2d(map_BCHW.detach().float(), FEATURE_POOL_SIZE)
        ).flatten(1)
        matching = self.design.matching
        rotates = matching.shifts and (matching.shifts_in_training or not self.training)
        views = RotatedViews(map_BCHW, occlusion_B1HW, self.rotations_V if rotates else None)
        shape = pixels_BHWC.shape[0], len(views)
        raw_BD = self._embed_views(views)
        vector_BD = F.normalize(F.normalize(raw_BD, dim=-1) - self.vector_mean_D, dim=-1)
        norms_B = raw_BD.detach().norm(dim=-1).unflatten(0, shape)[:, len(views) // 2]
        strength_B = None if self.median_norm is None else norms_B / self.median_norm
        has_quality_features = self.design.has_quality_features and not self.training
        # Positions and scores need more precision than bfloat16 has.
        with torch.autocast(map_BCHW.device.type, enabled=False):
            parts = (vector_BD, *self._build_graph(views))
            logits_BK = F.linear(pooled_BF, self.condition_weight_KF, self.condition_bias_K)
            conditions_BK = logits_BK.softmax(-1)
            texture_B2C = self.pool_texture(map_BCHW) if has_quality_features else None
        vector_BVD, nodes_BVND, positions_BVN2, visible_BVN = (
            part.unflatten(0, shape) for part in parts
        )
        templates = Template(
            vector_BVD,
            nodes_BVND,
            positions_BVN2,
            visible_BVN,
            conditions_BK,
            conditions_BK[..., None][..., :0],
            self.model_id,
            strength_B,
            norms_B[:, None] if has_quality_features else None,
            texture_B2C,
        )
        return templates, pooled_BF

    def pool_texture(self, map_BCHW: Tensor) -> Tensor:
        pooling = create_texture_pooling(map_BCHW.shape[2], map_BCHW.shape[3], self.crop_spec.wraps)
        map_BCP = map_BCHW[:, :MAX_TEXTURE_CHANNELS].float().flatten(2)
        return (map_BCP @ map_BCP.new_tensor(pooling)).transpose(1, 2)

    @torch.no_grad()
    def fit_feature_statistics(self, batches: Iterable[Tensor]) -> None:
        """Fit the means that center a pretrained backbone's outputs, on batches of uint8 crops.

        The mean dominates each feature map, and would make all nodes similar.
        """
        outputs = [self._run_trunk(pixels_BHWC) for pixels_BHWC in batches]
        raw_BD = torch.cat([self._run_head(*each) for each in outputs])
        self.vector_mean_D = F.normalize(raw_BD, dim=-1).mean(0)
        if self.median_norm is not None:
            self.median_norm = raw_BD.norm(dim=-1).median()
        maps_BCHW = torch.cat([each for each, _ in outputs]).float()
        self.map_mean_CHW = maps_BCHW.mean(0)
        std_C = (maps_BCHW - self.map_mean_CHW).std((0, 2, 3))
        self.map_std_C = std_C + 0.1 * std_C.mean()

    def extract_node_inputs(self, pixels_BHWC: Tensor) -> Tensor:
        """Return the (B, N, C) samples of the feature map, on which `node_lda` is fitted."""
        map_BCHW = self._run_trunk(pixels_BHWC)[0].float()
        with torch.autocast(map_BCHW.device.type, enabled=False):
            return self._locate_and_sample(map_BCHW)[0]

    def _run_trunk(self, pixels_BHWC: Tensor) -> TrunkOutput:
        def compute_output() -> TrunkOutput:
            trunk = (self.training and self.training_trunk) or self.backbone.trunk
            pixels_BCHW = pixels_BHWC.permute(0, 3, 1, 2).float()
            if not self.segmenter:
                map_BCHW = trunk(pixels_BCHW)
                return map_BCHW, torch.zeros_like(map_BCHW[:, :1], dtype=torch.float32)
            pixels_BCHW, occlusion_B1HW = self.segmenter.eval().inpaint(pixels_BCHW)
            map_BCHW = trunk(pixels_BCHW)
            return map_BCHW, average_pool(occlusion_B1HW, map_BCHW.shape[2:])

        if self.trunk_cache is None:
            return compute_output()
        variant = "inpainted" if self.segmenter else "original"
        return self.trunk_cache.get_or_compute(variant, pixels_BHWC, compute_output)

    def _run_head(self, map_BCHW: Tensor, occlusion_B1HW: Tensor) -> Tensor:
        head = self.backbone.head
        raw_BD = self.adapters(head, map_BCHW, occlusion_B1HW) if self.adapters else head(map_BCHW)
        return raw_BD.float()

    def _embed_views(self, views: RotatedViews) -> Tensor:
        if self.training and self.design.graph.enabled and not self.design.matching.global_weight:
            # No score uses the vectors, and the other losses take the unrotated one.
            raw_BD = self._run_head(views.map_BCHW, views.occlusion_B1HW)
            return raw_BD.repeat_interleave(len(views), 0)
        return self._run_head(*views.maps)

    def _locate_and_sample(self, map_BCHW: Tensor) -> tuple[Tensor, Tensor]:
        if len(self.map_mean_CHW):
            map_BCHW = (map_BCHW - self.map_mean_CHW) / self.map_std_C[:, None, None]
        positions_BN2 = self.locator(map_BCHW)
        return self._sample(map_BCHW, positions_BN2), positions_BN2

    def _sample(self, map_BCHW: Tensor, positions_BN2: Tensor) -> Tensor:
        # On a fixed grid, all images share the interpolation weights.
        if not self.design.graph.max_offset:
            positions_BN2 = self.locator.grid_N2[None]
        return sample_nodes(map_BCHW, positions_BN2, self.crop_spec.wraps)

    def _build_graph(self, views: RotatedViews) -> tuple[Tensor, Tensor, Tensor]:
        """Return the nodes, their positions and their visibility, with B × V rows."""
        graph = self.design.graph
        if not graph.enabled:
            count, zeros = views.map_BCHW.shape[0] * len(views), views.occlusion_B1HW.new_zeros
            return zeros(count, 0, graph.node_size), zeros(count, 0, 2), zeros(count, 0)
        is_linear = isinstance(self.reduce, nn.Linear) and not len(self.map_mean_CHW)
        nodes_BND, positions_BN2, occlusion_BN1 = (
            self._compute_linear_nodes(views, views.rotations_V)
            if views.rotations_V is not None and is_linear and self.locator.is_rectangular_grid
            else self._compute_nodes(*views.maps)
        )
        # The gradient of F.normalize takes several times as long.
        scale_BN1 = nodes_BND.square().sum(-1, keepdim=True).clamp(min=1e-24).rsqrt()
        return nodes_BND * scale_BN1, positions_BN2, (1 - occlusion_BN1[..., 0]).clamp(0, 1)

    def _compute_nodes(
        self, map_BCHW: Tensor, occlusion_B1HW: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        nodes_BND, positions_BN2 = self._locate_and_sample(map_BCHW.float())
        if self.node_lda:
            nodes_BND = self.node_lda(nodes_BND)
        if self.segat:
            radius, wraps = self.design.graph.radius, self.crop_spec.wraps
            nodes_BND = self.segat(nodes_BND, compute_adjacency(positions_BN2, radius, wraps))
        occlusion_BN1 = self._sample(occlusion_B1HW, positions_BN2.detach())
        return self.reduce(nodes_BND), positions_BN2, occlusion_BN1

    def _compute_linear_nodes(
        self, views: RotatedViews, rotations_V: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """`_compute_nodes` at a tenth of the cost: a linear reduction commutes with rotation."""
        grid_RX2 = self.locator.grid_N2.unflatten(0, (self.locator.row_count, -1))
        reduced_BDHW = self.reduce(views.map_BCHW.float().permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        nodes_BND, occlusion_BN1 = (
            sample_rotated_nodes(each, grid_RX2, rotations_V)
            for each in (reduced_BDHW, views.occlusion_B1HW)
        )
        return nodes_BND, self.locator.grid_N2.repeat(nodes_BND.shape[0], 1, 1), occlusion_BN1
