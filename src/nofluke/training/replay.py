"""Record one whole training step, and replay it without Python or autograd."""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

Step = Callable[..., object]
aten = torch.ops.aten


def record(step: Step, example: tuple[Tensor, ...], decompositions: dict[Any, Step] | None = None) -> GraphModule:
    """The operations of `step`, backward pass and update included, for arguments shaped like `example`."""
    from torch.fx.experimental.proxy_tensor import make_fx

    module = make_fx(
        lambda *arguments: step(*arguments), decompositions, tracing_mode="fake", _allow_non_fake_inputs=True
    )(*example)
    for node in module.graph.find_nodes(op="call_function", target=aten.detach.default):
        node.replace_all_uses_with(node.args[0])  # autograd is gone, and with it the need for these
    module.graph.eliminate_dead_code()
    module.recompile()
    return module


def traced(step: Step, example: tuple[Tensor, ...]) -> Step:
    """Run by TorchScript's interpreter, which needs no compiler."""
    module = record(step, example)
    for node in list(module.graph.nodes):
        _store_scalar(module, node)
        if _is_large_product(node):
            node.target = _onednn_product
    module.recompile()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # deprecated, but nothing newer works without a compiler
        forward = torch.jit.trace(module, tuple(each.clone() for each in example), check_trace=False).forward
    # The fused LSTM keeps what its backward pass needs only while gradients are on.
    mode = torch.enable_grad if "mkldnn_rnn" in module.code else torch.inference_mode

    def replay(*arguments: Tensor) -> None:
        # Optimising would run the first few steps with other kernels than the rest.
        with mode(), torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
            forward(*arguments)

    return replay


def _store_scalar(module: GraphModule, node: Node) -> None:
    """A Python number would be converted to a tensor at every step, which costs as much as using it."""
    arithmetic = getattr(node.target, "overloadpacket", None) in (aten.add, aten.sub, aten.mul, aten.div)
    if arithmetic and isinstance(node.args[1], int | float) and node.meta["val"].is_floating_point():
        dtype = torch.promote_types(node.meta["val"].dtype, torch.float32)
        if node.args[0].meta["val"].dtype == dtype and not node.kwargs:  # type: ignore[union-attr]
            module.register_buffer(f"{node.name}_scalar", torch.tensor(node.args[1], dtype=dtype))
            with module.graph.inserting_before(node):
                node.update_arg(1, module.graph.get_attr(f"{node.name}_scalar"))
            node.target = node.target.overloadpacket.Tensor  # type: ignore[union-attr]


def _is_large_product(node: Node) -> bool:
    """Those go to oneDNN, since the BLAS that PyTorch calls does not use AVX-512 on AMD's processors."""
    if node.target not in (aten.mm.default, aten.addmm.default, aten.bmm.default, aten.baddbmm.default) or node.kwargs:
        return False
    left, right = (each.meta["val"] for each in node.args[-2:])  # type: ignore[union-attr]
    gains = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
    supported = left.is_cpu and left.dtype == torch.float32
    one_matrix = left.shape[:-2].numel() == 1 and min(*left.shape[-2:], right.shape[-1]) >= 16
    return gains and supported and one_matrix and left.numel() * right.shape[-1] >= 2**21


def _onednn_product(*operands: Tensor) -> Tensor:
    *bias, left, right = operands
    product = _onednn_linear()(left, right.squeeze(0).T)
    return product.add_(*bias) if bias else product


@cache
def _onednn_linear() -> Callable[[Tensor, Tensor], Tensor]:
    """Scripted, since the tracer cannot record this operator's arguments."""

    def linear(x: Tensor, weight: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(x, weight, None, "none", [], "")

    return torch.jit.script(linear)
