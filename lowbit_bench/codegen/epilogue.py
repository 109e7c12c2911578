"""What a kernel does with a block of channels once it has them in registers."""

from dataclasses import dataclass, field

import numpy as np

from lowbit_bench.codegen import access
from lowbit_bench.codegen.memory import Constant, Constants, Format, Tensor
from lowbit_bench.graph import ops, reference


@dataclass(frozen=True)
class Raw:
    """How a kernel's registers relate to its node: value = register * step + offset."""

    bound: int | None  # on the register's magnitude; None if it holds floats
    step: int = 1
    offset: np.ndarray = field(default_factory=lambda: np.zeros(1, np.int64))


@dataclass(frozen=True)
class Sink:
    """Where a kernel's result goes: into `output`, through a fused Rescale if there is one."""

    output: Tensor
    rescale: ops.Rescale | None = None
    operands: tuple[Tensor | None, ...] = ()  # the Rescale's; None stands for the kernel's result

    @property
    def others(self) -> dict[str, Tensor]:
        return {f"x{i + 1}": tensor for i, tensor in enumerate(self.operands) if tensor}


class Epilogue:
    def __init__(self, sink: Sink, raw: Raw, constants: Constants, lanes: int) -> None:
        self.sink, self.raw, self.lanes = sink, raw, lanes
        self.threshold: Constant | None = None
        self.offset: Constant | None = None
        node, form = sink.rescale, sink.output.format
        one_bit = form.kind == "bits" and form.planes == 1
        if node and one_bit and not sink.others and raw.bound is not None:
            limits, flips = _thresholds(node, raw, raw.bound, form.zero)
            self.threshold = constants.integers(limits, raw.bound)
            # Flips are kept beside per-channel thresholds even if none is set, so that the code
            # and its speed do not depend on what was learned.
            needed = self.threshold.stride or flips.any()
            self.flips = constants.append(np.packbits(flips, bitorder="little")) if needed else None
            return
        if raw.bound is not None and raw.offset.any():
            self.offset = constants.integers(raw.offset, int(np.abs(raw.offset).max()))
        if node:
            self.scales = [constants.floats(scale) for scale in node.scale]
            self.bias = constants.floats(node.bias)
            bounds = {"max_f": node.low, "min_f": node.high}
            self.clips = {f: constants.floats(b) for f, b in bounds.items() if b is not None}

    def __call__(self, registers: list[str], pixel: str, count: int) -> str:
        """C that finishes and stores `count` channels, from channel c on, at `pixel`."""
        output, spans = self.sink.output, access.spans(count, self.lanes)
        if self.threshold:
            masks = [
                f"greater({register}, {access.constant(self.threshold, lane)})"
                for register, (lane, _) in zip(registers, spans, strict=True)
            ]
            lines = access.write_masks(output, pixel, masks, count, self.lanes, flips=self.flips)
            return "\n".join(lines)
        lines = [
            line
            for register, (lane, length) in zip(registers, spans, strict=True)
            for line in self._result(f"r{lane}", register, pixel, lane, length)
        ]
        results = [f"r{lane}" for lane, _ in spans]
        mode = self.sink.rescale.mode if self.sink.rescale else "float"
        if mode == "sign" and output.format == Format.bits(ops.BIPOLAR):
            masks = [f"not_negative_f({result})" for result in results]
            return "\n".join(lines + access.write_masks(output, pixel, masks, count, self.lanes))
        if mode != "float":
            results = [f"{mode}_f({result})" for result in results]
        return "\n".join(lines + access.write(output, pixel, results, count, self.lanes))

    def _result(self, name: str, value: str, pixel: str, lane: int, length: int) -> list[str]:
        if self.raw.step == 2:
            value = f"shift_left({value}, 1)"
        if self.offset:
            value = f"add({value}, {access.constant(self.offset, lane)})"
        node = self.sink.rescale
        if self.raw.bound is not None and (node or self.sink.output.format.kind == "f32"):
            value = f"to_float({value})"
        if node is None:
            return [f"vec {name} = {value};"]

        lines = [f"vec {name} = {access.constant(self.bias, lane)};"]
        for i, (tensor, scale) in enumerate(zip(self.sink.operands, self.scales, strict=True)):
            term = value
            if tensor:
                term = access.read(f"x{i + 1}", tensor, pixel, lane, length, self.lanes)
                term = term if tensor.format.kind == "f32" else f"to_float({term})"
            lines.append(f"{name} = add_f({name}, mul_f({term}, {access.constant(scale, lane)}));")
        lines += [f"{name} = {f}({name}, {access.constant(b)});" for f, b in self.clips.items()]
        return lines


def _thresholds(node: ops.Rescale, raw: Raw, bound: int, low: int) -> tuple[np.ndarray, np.ndarray]:
    """Limits and flips such that (register > limit) ^ flip says whether the result is above `low`.

    A Rescale is monotone, so bisecting the reference itself gives its exact switching point.
    """

    def is_set(register: np.ndarray) -> np.ndarray:
        value = (register * raw.step + raw.offset).reshape(1, -1, 1, 1)
        return reference.apply(node, [value]).ravel() > low

    flips = node.scale[0] < 0
    below, above = np.full(len(flips), -bound - 1), np.full(len(flips), bound + 1)
    while np.any(above - below > 1):
        middle = (below + above) // 2
        switched = (is_set(middle) != flips) & (middle > below)
        below, above = np.where(switched, below, middle), np.where(switched, middle, above)
    return below, flips
