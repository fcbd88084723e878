"""The latency of `identify` on a loaded Recognizer: one image per call, among 20 subjects."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

from benchmarks.speed.harness import BenchmarkContext, Ratio, SuccessCounter
from benchmarks.speed.peer_facenet import FacenetPytorch
from veilmatch import Gallery

SUBJECT_COUNT, PROBE_COUNT = 20, 100
IMAGES_PER_SUBJECT, REFERENCES_PER_SUBJECT = 10, 3


def run(context: BenchmarkContext) -> Iterator[Ratio]:
    recognizer = context.load_recognizer()
    peer = FacenetPytorch(context.require_path("facenet_weights"))
    files_by_subject = defaultdict(list)
    for file in context.list_images("lfw"):
        files_by_subject[file.parent.name].append(file)
    eligible = [item for item in files_by_subject.items() if len(item[1]) >= IMAGES_PER_SUBJECT]
    subjects = dict(eligible[:SUBJECT_COUNT])
    gallery, names, vectors = Gallery(context.temporary_directory / "subjects.gallery"), [], []
    for name, files in subjects.items():
        recognizer.enroll(gallery, files[:REFERENCES_PER_SUBJECT], name, face="central")
        subject_vectors = peer.embed_images(files[:REFERENCES_PER_SUBJECT])
        vectors += subject_vectors
        names += [name] * len(subject_vectors)
    references = torch.stack(vectors)
    indices = range(REFERENCES_PER_SUBJECT, IMAGES_PER_SUBJECT)
    probes = [files[index] for index in indices for files in subjects.values()]
    batches = context.split_into_rounds(probes * (context.scale_count(2) + 1), PROBE_COUNT)

    def identify_by_cosine(file: Path) -> str | None:
        probe = peer.embed_images([file])
        return names[(probe @ references.T).argmax()] if len(probe) else None

    def create_workload(identify: Callable[[Path], str | None]) -> SuccessCounter:
        return SuccessCounter(
            batches, lambda files: sum(identify(file) == file.parent.name for file in files)
        )

    workloads = (
        create_workload(lambda file: recognizer.identify(gallery, file, face="central")[0].name),
        create_workload(identify_by_cosine),
    )
    ours, theirs = context.time_workloads(*workloads)
    yield Ratio(
        work=f"One `identify`, {SUBJECT_COUNT} subjects",
        ours=ours,
        peer=f"{peer.name}, cosine",
        theirs=theirs,
        checks=f"correct for {workloads[0]}; baseline {workloads[1]}",
    )
