"""ONNX straight from PyTorch, for models that hold an op which the integer graph lacks."""

import io
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import onnx
import torch
from brevitas.proxy.parameter_quant import ParameterQuantProxyFromInjector
from torch import Tensor, nn
from torch.backends import mha

from lowbit_bench.data.dataset import Dataset
from lowbit_bench.errors import Unsupported
from lowbit_bench.export.onnx_builder import INPUT, OUTPUT, set_classes
from lowbit_bench.graph.onnx_model import OnnxModel
from lowbit_bench.models.quantizers import SignQuantizer
from lowbit_bench.recipes.evaluation import forward
from lowbit_bench.targets.onnxruntime import open_session, run_session

_OPSET = 20  # the newest that the tracing exporter writes


def onnx_model(model: nn.Module, data: Dataset) -> OnnxModel:
    """The model on raw samples. Its quantisers become float arithmetic, and its weights floats."""
    raw = np.resize(data.train.x[:3], (3, *data.shape))
    whole, example = _OnRawSamples(model, data), torch.from_numpy(raw[:2])
    try:
        with torch.no_grad(), _traceable(whole, example):
            exported = _trace(whole, example)
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise Unsupported(f"PyTorch cannot export the model to ONNX: {cause}") from error
    set_classes(exported, data.classes)
    content = exported.SerializeToString()

    session = open_session(content)
    for count in (1, 3):  # a trace can freeze the batch size
        try:
            rows = len(run_session(session, raw[:count]))
        except Exception as error:
            raise Unsupported(f"ONNX Runtime cannot run the model: {error}") from error
        if rows != count:
            raise Unsupported("The model's ONNX is fixed to one batch size. Avoid len(x) in it.")
    return OnnxModel(content)


class _OnRawSamples(nn.Module):
    def __init__(self, model: nn.Module, data: Dataset) -> None:
        super().__init__()
        self.model, self._normalize = model, data.normalize

    def forward(self, x: Tensor) -> Tensor:
        return forward(self.model, self._normalize(x))


def _trace(model: nn.Module, example: Tensor) -> onnx.ModelProto:
    # torch.export stops at the value checks in Brevitas's tensors, so this takes the older tracer.
    torch._C._jit_set_onnx_log_output_stream("stderr")  # it prints the graph when it fails
    file: Any = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model,
            (example,),
            file,
            dynamo=False,
            opset_version=_OPSET,
            input_names=[INPUT],
            output_names=[OUTPUT],
            dynamic_axes={INPUT: {0: "batch"}, OUTPUT: {0: "batch"}},
        )
    return onnx.load_from_string(file.getvalue())


@contextmanager
def _traceable(model: nn.Module, example: Tensor) -> Iterator[None]:
    """Eval mode, with each quantised weight as a constant: ONNX lacks ops that make some."""
    with ExitStack() as undo:

        def replace(module: nn.Module, function: Any) -> None:
            vars(module)["forward"] = function
            undo.callback(vars(module).pop, "forward", None)

        def freeze(proxy: nn.Module, _: Any, result: Any) -> None:
            replace(proxy, lambda *args, **kwargs: result)

        # ONNX has no match for the fused attention that PyTorch takes without gradients.
        undo.callback(mha.set_fastpath_enabled, mha.get_fastpath_enabled())
        mha.set_fastpath_enabled(False)
        for module in model.modules():
            undo.callback(setattr, module, "training", module.training)
            if isinstance(module, SignQuantizer):
                replace(module, _plain_sign(module))
        with ExitStack() as hooks:
            for module in model.modules():
                if isinstance(module, ParameterQuantProxyFromInjector) and module.is_quant_enabled:
                    hooks.enter_context(module.register_forward_hook(freeze))
            model.eval()(example)
        yield


def _plain_sign(quantiser: SignQuantizer) -> Any:
    one = quantiser.bit_width
    return lambda x: (torch.where(x >= 0, one, -one), one, quantiser.zero_point, one)
