"""A pretend GPU. It computes on the CPU, refuses what CUDA refuses, and notes each wait.

PyTorch keeps one kind of device free for a back end written in Python. This file fills it, for
the rest of the process, through interfaces that are private and may change.
"""

import torch
import torch.nn.functional as F
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

import attention

NAME = "pretend"
waits = []  # the operators in which the host would have waited for a real GPU

COPIES = {"_to_copy", "copy_"}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
READS = {"_local_scalar_dense", "equal", "nonzero", "masked_select", "_unique2", "bincount"}

# What CUDA's autocast does with the operators of our models.
IN_HALF = ["linear", "matmul"]
IN_FLOAT32 = ["layer_norm", "softmax.int", "log_softmax.int", "logsumexp", "exp"]
libraries = []  # a registration lasts as long as its library


class Remote(torch.Tensor):
    """It claims to be on the device, and keeps its values in a CPU tensor."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = (values.shape, values.stride(), values.storage_offset())
        remote = cls._make_wrapper_subclass(cls, *layout, dtype=values.dtype, device=f"{NAME}:0")
        remote.stored = values
        return remote

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return Strict().__torch_dispatch__(operator, types, args, kwargs)

    def __reduce_ex__(self, protocol):
        return self.detach().cpu().__reduce_ex__(protocol)


def is_remote(x):
    return isinstance(x, Remote)


def is_local_array(x):
    """CUDA takes a CPU tensor without dimensions as a plain number."""
    return isinstance(x, torch.Tensor) and not is_remote(x) and x.dim() > 0


def must_wait(name, args, kwargs, ends_remote):
    """Also raises where CUDA would."""
    if name in COPIES:
        source = args[1] if name == "copy_" else args[0]
        is_upload = ends_remote and not is_remote(source)
        non_blocking = kwargs.get("non_blocking") or args[2:] == (True,)
        return not ends_remote or (is_upload and not non_blocking)

    operands = pytree.tree_leaves((args, kwargs))
    indices = []
    if name in INDEXING:  # indices may be on the CPU, at the price of a wait
        operands = [args[0], *args[2:]]
        indices = [index for index in args[1] if index is not None]
    if "device" not in kwargs and any(map(is_local_array, operands)):
        raise RuntimeError(f"{name} expected all tensors to be on the same device")
    return name in READS or any(not is_remote(i) or i.dtype == torch.bool for i in indices)


class Strict(TorchDispatchMode):
    """Sees every operator, even one that makes a tensor on the device out of nothing."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = operator.overloadpacket.__name__
        has_remote = any(map(is_remote, pytree.tree_leaves((args, kwargs))))
        ends_remote = is_remote(args[0]) if name == "copy_" else has_remote
        if kwargs.get("device"):
            ends_remote = kwargs["device"].type == NAME
        if not (has_remote or ends_remote):
            return operator(*args, **kwargs)

        if must_wait(name, args, kwargs, ends_remote):
            waits.append(name)
        local_args, local_kwargs = pytree.tree_map_only(Remote, lambda x: x.stored, (args, kwargs))
        if "device" in kwargs:
            local_kwargs["device"] = torch.device("cpu")
        result = operator(*local_args, **local_kwargs)

        if ends_remote:
            result = pytree.tree_map_only(torch.Tensor, Remote, result)
        if ends_remote and has_remote:
            result = return_and_correct_aliasing(operator, args, kwargs, result)
        return result


def autocasting(name, dtype=None):
    packet, _, overload = name.partition(".")
    operator = getattr(getattr(torch.ops.aten, packet), overload or "default")

    def cast(x):
        return x.to(dtype or torch.get_autocast_dtype(NAME)) if x.is_floating_point() else x

    def kernel(*args, **kwargs):
        args = pytree.tree_map_only(Remote, cast, args)
        with torch.autocast(NAME, enabled=False):
            return operator(*args, **kwargs)

    return kernel


def plain_attention(q, k, v, visible):
    """PyTorch would ask a driver which fused kernel to use."""
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    return attention.attention(q, k, v, visible).transpose(1, 2)


def install():
    _setup_privateuseone_for_python_backend(NAME)
    torch._C._set_only_lift_cpu_tensors(True)  # so that torch.tensor(…, device=…) is a copy
    torch.__future__.set_overwrite_module_params_on_conversion(True)  # keeps them `Remote`
    torch.autograd.set_multithreading_enabled(False)
    F.scaled_dot_product_attention = plain_attention

    getattr(torch, NAME).get_amp_supported_dtype = lambda: [torch.bfloat16, torch.float16]
    others = torch.library.Library("_", "IMPL")
    others.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    listed = torch.library.Library("aten", "IMPL")
    for name in IN_HALF:
        listed.impl(name, autocasting(name), "AutocastPrivateUse1")
    for name in IN_FLOAT32:
        listed.impl(name, autocasting(name, torch.float32), "AutocastPrivateUse1")
    libraries.extend([others, listed])
    Strict().__enter__()
