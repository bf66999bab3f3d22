"""Random graphs reach combinations of fusion, layout and tiling that no test of one operator does."""

import pytest

from operator_testing import session_opener
from random_graphs import check_seed

QUICK = 20


@pytest.fixture(scope="module", params=["vulkan", "floor"], autouse=True)
def _profile(request):
    with session_opener(request.param):
        yield


@pytest.mark.parametrize(
    "seed", [*range(QUICK), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(QUICK, 200))]
)
def test_the_gpu_the_evaluator_and_onnxruntime_agree(seed):
    check_seed(seed)
