"""A model that will only predict: whatever does not depend on the text is done once."""

import torch
from torch import nn

from hpt import HPT
from support.hardware import Hardware
from support.speedups import QuickLinear
from ump_mg import Labels, TableLabels


class Constant:
    """Stands in for a method whose result can no longer change."""

    def __init__(self, result: object):
        self.result = result

    def __call__(self) -> object:
        return self.result


@torch.no_grad()
def freeze(model: nn.Module, hardware: Hardware) -> None:
    for module in model.modules():
        # The graphs hear only the labels.
        with hardware.autocast():
            if isinstance(module, HPT):
                module.inject = Constant(module.inject())  # type: ignore[method-assign, assignment]
            if isinstance(module, Labels | TableLabels):
                module.nodes = Constant(module.nodes())  # type: ignore[method-assign, assignment]

        # In half precision, each batch would convert the weights anew.
        if isinstance(module, nn.Linear | QuickLinear):
            module.to(getattr(torch, hardware.precision))
