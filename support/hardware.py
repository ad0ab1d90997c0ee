"""The device, and the precision to compute in."""

import math

import torch
from torch import Tensor

from support.cli import InputError, in_one_line

PRECISIONS = ["float32", "bfloat16", "float16"]
CPU = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}


class Hardware:
    def __init__(
        self, device: str | None = None, precision: str | None = None, training: bool = False
    ):
        self.device = working_device(device)
        self.training = training
        if precision not in (None, *PRECISIONS):
            raise InputError(f"the precision {precision} is none of {', '.join(PRECISIONS)}")
        self.precision = precision or best_precision(self.device, training)

    def autocast(self) -> torch.autocast:
        """Matrix products run in the chosen precision. The weights stay in float32."""
        half = torch.float16 if self.precision == "float16" else torch.bfloat16
        return torch.autocast(self.device.type, half, enabled=self.precision != "float32")

    def scaler(self) -> torch.amp.GradScaler:
        """Loss scaling, without which small gradients vanish in float16."""
        return torch.amp.GradScaler(self.device.type, enabled=self.precision == "float16")


def working_device(name: str | None) -> torch.device:
    """PyTorch may see a card that it has no kernels for, so the device is tried out."""
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
        torch.ones(1, device=device).add(1).item()
    except Exception as error:  # each back end raises its own kind
        raise InputError(
            f"PyTorch {torch.__version__} cannot use the device {name} ({in_one_line(error)}). "
            "Install a PyTorch and a driver that suit it, or use --device cpu"
        ) from None
    return device


def best_precision(device: torch.device, training: bool) -> str:
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)  # not on a T4
        return "bfloat16" if is_native else "float16"

    # Some CPUs multiply bfloat16 natively, several times as fast. Their predictions stay in
    # float32, in which a text gets the same scores in any batch.
    if device.type == "cpu" and training and CPU.get("avx512_bf16"):
        return "bfloat16"
    return "float32"


def finite(loss: Tensor) -> float:
    """Read a number off the device, and stop a run that has diverged."""
    value = loss.item()
    if not math.isfinite(value):
        raise InputError(
            "the loss is not finite, so training has stopped. "
            "Try a lower --lr, or --precision float32"
        )
    return value
