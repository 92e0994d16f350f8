"""A network that adopts its checkpoint's memory has the weights that a copy would give it."""

import torch

from attnjit._speedups import filling


def test_only_a_weight_that_needs_no_conversion_is_adopted(monkeypatch):
    monkeypatch.setattr(torch.nn.Module, "load_state_dict", torch.nn.Module.load_state_dict)
    filling.fill_without_copies()
    network = torch.nn.Sequential(*(torch.nn.Linear(3, 3, bias=False) for _ in range(4)))
    left_out = network[3].weight.clone()
    saved = [torch.randn(3, 3), torch.randn(3, 3).half(), torch.randn(3, 3).T]
    outcome = network.load_state_dict({f"{i}.weight": w for i, w in enumerate(saved)}, strict=False)
    assert outcome.missing_keys == ["3.weight"]
    for layer, weight in zip(network, [*saved, left_out], strict=True):
        assert torch.equal(layer.weight, weight.float()) and layer.weight.is_contiguous()
        assert (layer.weight.data_ptr() == weight.data_ptr()) == (weight is saved[0])
