import pytest

from leafscope.core.errors import ModelError

torch = pytest.importorskip("torch", reason="needs the train extra")

from leafscope.training.onnx_export import export_onnx, load_weights, read_weights  # noqa: E402


class RenamedNetwork(torch.nn.Module):
    stored_names = {"first": "old"}

    def __init__(self):
        super().__init__()
        self.first, self.second = torch.nn.Linear(100, 100), torch.nn.Linear(100, 100)

    def forward(self, values):
        return (self.second(self.first(values)),)


@pytest.mark.parametrize("half_precision", [False, True])
def test_stored_names_apply_on_export_and_on_load(half_precision):
    network, loaded = (torch.nn.Sequential(RenamedNetwork()) for _ in range(2))
    network[0].first.bias.data.copy_(network[0].second.bias)  # equal weights are stored once
    inputs = {"values": torch.ones(1, 100)}
    graph = export_onnx(network, inputs, ["output"], {}, half_precision=half_precision)
    assert {*read_weights(graph)} == {
        "0.old.weight",
        "0.old.bias",
        "0.second.weight",
        "0.second.bias",
    }
    load_weights(loaded[0], graph, prefix="0.")
    assert torch.equal(loaded(inputs["values"])[0], network(inputs["values"])[0])
    with pytest.raises(ModelError, match="lacks the weights old.weight"):
        load_weights(loaded[0], graph)


def test_export_fails_if_the_graph_differs_from_the_network():
    class NoisyNetwork(torch.nn.Module):
        def forward(self, values):
            return (values + torch.rand_like(values),)

    with pytest.raises(ModelError, match="`sum` differs"):
        export_onnx(NoisyNetwork(), {"values": torch.zeros(50)}, ["sum"], {})
