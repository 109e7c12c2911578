import pytest
import torch

from lowbit_bench.errors import LowbitError
from lowbit_bench.search.cluster import shipping
from lowbit_bench.search.cluster.demand import Demand, Share
from tests.search import helpers

NOTEBOOK = """
import torch
from brevitas.inject import this, value
from brevitas.nn import QuantLinear, QuantReLU
from brevitas.quant import Int8WeightPerTensorFloat

class Mine(Int8WeightPerTensorFloat):
    wanted = 3
    bit_width = this.wanted

    @value
    def scaling_min_val(wanted):
        return 10.0 ** -wanted

def model():
    torch.manual_seed(0)
    return torch.nn.Sequential(QuantLinear(6, 4, weight_quant=Mine.let(wanted=2)), QuantReLU())

built = model()
"""


def test_custom_quantisers_and_built_models_travel():
    namespace = {"__name__": "__main__"}
    exec(NOTEBOOK, namespace)
    make, built = shipping.loads(shipping.dumps((namespace["model"], namespace["built"]), []), [])
    x = torch.randn(5, 6)
    expected = namespace["built"](x)
    assert torch.equal(make()(x), expected) and torch.equal(built(x), expected)
    assert make()[0].quant_weight().bit_width == 2


def test_data_that_a_function_refers_to_is_not_sent_again():
    data = helpers.data()
    shared = shipping.pieces_of(data)
    content = shipping.dumps(lambda: data.train.x, shared)
    assert len(content) < data.train.x.nbytes
    assert shipping.loads(content, shared)() is data.train.x


@pytest.mark.parametrize(
    ("demand", "cpus", "gpus", "expected"),
    [
        (Demand(None, None, 100, 1000), 8, 0, Share(8, 0)),
        (Demand(None, None, 3, 1000), 8, 0, Share(3, 0)),
        (Demand(None, None, 100, 1000), 0, 0, Share(1, 0)),  # so that an autoscaler wakes
        (Demand(None, None, 100, 1000), 16, 1, Share(4, 0.25)),
        (Demand(None, None, 100, 1000), 3, 1, Share(3, 0.3333)),
        (Demand(None, None, 100, 1000), 2, 2, Share(2, 1)),
        (Demand(None, None, 100, 10**8), 16, 2, Share(2, 1)),
        (Demand(8, None, 100, 1000), 16, 1, Share(8, 0.125)),
        (Demand(None, 0.1, 100, 1000), 16, 1, Share(10, 0.1)),
        (Demand(None, 0, 100, 1000), 16, 1, Share(16, 0)),
    ],
)
def test_small_trials_share_a_gpu(demand, cpus, gpus, expected):
    assert demand.share(cpus, gpus) == expected


def test_a_gpu_that_no_node_has_is_refused():
    with pytest.raises(LowbitError, match="no node"):
        Demand(None, 0.5, 10, 1000).require_gpus(0)
