from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from factories import create_templates
from veilmatch.core.batch import BatchAccumulator, to_numpy
from veilmatch.core.template import Template
from veilmatch.errors import ModelMismatch


@pytest.fixture(params=[np.asarray, torch.as_tensor], ids=["numpy", "torch"])
def batch(request):
    return create_templates(5, model_id="model").map(request.param)


def assert_has_rows(actual, batch, rows):
    assert (len(actual), actual.model_id, actual.strength) == (len(rows), "model", None)
    for name, values in batch.get_arrays().items():
        assert type(getattr(actual, name)) is type(values)
        assert_array_equal(to_numpy(getattr(actual, name)), to_numpy(values)[rows], strict=True)


@pytest.mark.parametrize(
    ("index", "rows"),
    [
        (2, [2]),
        (-1, [4]),
        (np.int64(3), [3]),
        (torch.tensor(3), [3]),
        (slice(1, None, 2), [1, 3]),
        (slice(0), []),
        ([4, 0, 0], [4, 0, 0]),
        (np.array([1]), [1]),
        (np.arange(5) > 2, [3, 4]),
    ],
    ids=str,
)
def test_indexing_selects_rows_and_keeps_the_batch_axis(batch, index, rows):
    assert_has_rows(batch[index], batch, rows)


def test_iteration_yields_batches_of_one_that_join_to_the_original(batch):
    assert [len(row) for row in batch] == [1] * 5
    assert_has_rows(Template.join(list(batch)), batch, [0, 1, 2, 3, 4])


def test_join_rejects_templates_of_two_models(batch):
    with pytest.raises(ModelMismatch, match="model other"):
        Template.join([batch, replace(batch, model_id="other")])


def test_accumulator_copies_rows_in_order(batch):
    accumulator = BatchAccumulator(10)
    for part in (batch[:0], batch[[3, 4]], batch[:0], batch[[0]]):
        accumulator.add(part)
        part.nodes[:] = 0
    assert_has_rows(accumulator.batch, batch, [3, 4, 0])


@pytest.mark.parametrize("row_count", [1, 2])
def test_accumulator_rejects_rows_beyond_its_capacity(batch, row_count):
    accumulator = BatchAccumulator(5)
    accumulator.add(batch)
    with pytest.raises((ValueError, RuntimeError)):
        accumulator.add(batch[:row_count])


def test_to_numpy_detaches_without_copying():
    tensor = torch.zeros(2, requires_grad=True)
    to_numpy(tensor)[0] = 1
    assert tensor.tolist() == [1, 0]
