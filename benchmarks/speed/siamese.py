"""Fitting the Siamese network to random galleries of LFW's test subjects, and searching them."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain

import torch
from torch import Tensor, nn

from benchmarks.speed.harness import WARMUP_ROUND, BenchmarkContext, Ratio
from veilmatch.data.shards import CropStore, FeatureStore
from veilmatch.evaluation.open_set import (
    GallerySplit,
    SearchResults,
    sample_galleries,
    summarize_searches,
)
from veilmatch.openset.fitting import l2_normalize, max_by_subject, sample_batches
from veilmatch.openset.pairing import sample_pairs
from veilmatch.openset.scorers import GalleryScorer
from veilmatch.openset.settings import OpenSetSettings, SiameseSettings
from veilmatch.openset.siamese import Siamese, SiameseNetwork, compute_contrastive_loss
from veilmatch_pipelines.execution.parallel import run_jobs
from veilmatch_pipelines.execution.resources import Resources
from veilmatch_pipelines.stages.gallery_search import search_gallery
from veilmatch_pipelines.workspace import outputs

SPLIT_COUNT = 10
GALLERY_SIZES = (5, 20)
SETTINGS = SiameseSettings()

type SplitSearch = Callable[[list[GallerySplit]], list[SearchResults]]


class PlainSiamese:
    """The baseline: the same initial weights and pairs, and a forward pass for each pair member."""

    def fit(self, features: Tensor, labels: Tensor, seed: int = 0) -> PlainSiamese:
        generator = torch.Generator().manual_seed(seed)
        pairs = sample_pairs(labels, SETTINGS.pairing, SETTINGS.z, generator)
        first, *rest = SiameseNetwork(features.shape[1], SETTINGS).initialize(generator).layers
        half, rest[-1] = rest[-1], nn.Linear(SETTINGS.width, SETTINGS.width)
        rest[-1].load_state_dict({k: torch.cat([v, -v]) for k, v in half.state_dict().items()})
        self.network = nn.Sequential(first, *(part for each in rest for part in (nn.ReLU(), each)))
        self.features, self.labels = l2_normalize(features), labels
        optimizer = torch.optim.Adam(self.network.parameters(), SETTINGS.learning_rate)
        for rows in sample_batches(len(pairs), SETTINGS.batch_size, SETTINGS.steps, generator):
            batch = pairs[rows]
            left, right = (self.network(self.features[indices]) for indices in batch.photos.T)
            optimizer.zero_grad()
            compute_contrastive_loss(left, right, batch.different, SETTINGS.margin).backward()
            optimizer.step()
        return self

    @torch.no_grad()
    def score(self, probes: Tensor) -> Tensor:
        distances = torch.cdist(self.network(l2_normalize(probes)), self.network(self.features))
        return max_by_subject(-distances, self.labels)


def run(context: BenchmarkContext) -> Iterator[Ratio]:
    workspace = context.get_workspace("face")
    store = CropStore.open(workspace / outputs.CROPS / "test")
    features = FeatureStore.open(workspace / outputs.FEATURES / "test")
    for gallery_size in GALLERY_SIZES:
        yield _compare_scorers(context, store, features, gallery_size)


def _compare_scorers(
    context: BenchmarkContext, store: CropStore, features: FeatureStore, gallery_size: int
) -> Ratio:
    split_count = max(1, context.scale_count(SPLIT_COUNT) // context.rounds) * context.rounds
    settings = OpenSetSettings(gallery_sizes=(gallery_size,), repeats=split_count)
    splits = sample_galleries(store.identities, store.usable, settings, 0)[str(gallery_size)]
    assert not isinstance(splits, str), splits
    batches = context.split_into_rounds(splits, SPLIT_COUNT)
    batches[WARMUP_ROUND] = splits[:1]

    def search_split(scorer: GalleryScorer, split: GallerySplit) -> SearchResults:
        return search_gallery(scorer, features, store.usable, split, 0)

    def search_in_parallel(batch: list[GallerySplit]) -> list[SearchResults]:
        jobs = [(Siamese(SETTINGS), split) for split in batch]
        return run_jobs(search_split, jobs, Resources(context.threads, 0, 1, ()), len(jobs))

    def search_sequentially(batch: list[GallerySplit]) -> list[SearchResults]:
        return [search_split(PlainSiamese(), split) for split in batch]

    searches = search_in_parallel, search_sequentially
    results: dict[SplitSearch, list[list[SearchResults]]] = {search: [] for search in searches}

    def run_round(search: SplitSearch, round_index: int) -> int:
        results[search].append(search(batches[round_index]))
        return len(batches[round_index])

    ours, theirs = context.time_workloads(*(partial(run_round, search) for search in searches))
    our_auc, their_auc = (
        summarize_searches(splits, list(chain(*timed_rounds)))["auc"]
        for _warmup_round, *timed_rounds in results.values()
    )
    return Ratio(
        work=f"A Siamese split, {gallery_size} subjects",
        ours=ours,
        peer="a plain loop",
        theirs=theirs,
        checks=f"AUC {our_auc:.4f}; baseline {their_auc:.4f}",
    )
