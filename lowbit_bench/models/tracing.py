"""A float model as a torch.fx graph, and what kind of call each node is."""

from torch import fx, nn

from lowbit_bench.errors import Unsupported
from lowbit_bench.models.layers import Affine, BitPlanes

RELUS = {"relu", "relu6"}
RESHAPES = {"flatten", "unflatten", "view", "reshape", "squeeze", "unsqueeze"}
SELECTIONS = {  # each value that comes out is one that went in, in the same channel
    "identity", "contiguous", "clone", "dropout", "maxpool", "adaptivemaxpool", "upsample",
    "upsamplingnearest", "interpolate",
}  # fmt: skip
AVERAGES = {"avgpool", "adaptiveavgpool", "mean"}
CONCATENATIONS = {"cat", "concat", "concatenate"}


class _Tracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return isinstance(module, Affine | BitPlanes) or super().is_leaf_module(module, name)


def trace(model: nn.Module) -> fx.GraphModule:
    """The graph of the model in eval mode. It shares the model's layers."""
    try:
        return fx.GraphModule(model, _Tracer().trace(model.eval()), type(model).__name__)
    except Exception as error:
        raise Unsupported(f"torch.fx cannot trace the model: {error}") from error


def module_of(node: fx.Node) -> nn.Module | None:
    owner = node.graph.owning_module
    return owner.get_submodule(str(node.target)) if owner and node.op == "call_module" else None


def kind_of(node: fx.Node) -> str:
    """One name for a module, function or method: "maxpool" for MaxPool2d and max_pool1d alike."""
    if not node.op.startswith("call_"):
        return node.op
    called = type(module_of(node)) if node.op == "call_module" else node.target
    name = str(getattr(called, "__name__", called)).lower().replace("_", "")
    return name.removesuffix("1d").removesuffix("2d")
