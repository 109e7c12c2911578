"""C that moves one vector of channels between a register and a tensor of any format.

`pixel` is a C expression, and `lane` counts channels on from the C variable c. With the `bits`
format, c is a multiple of 8.
"""

from lowbit_bench.codegen.memory import Constant, Tensor

_LOADS = {"u8": "load_u8", "s8": "load_s8", "i32": "load", "f32": "load"}


def spans(count: int, width: int) -> list[tuple[int, int]]:
    """(start, length) of the pieces, at most `width` long, that cover `count` things."""
    return [(start, min(width, count - start)) for start in range(0, count, width)]


def address(name: str, tensor: Tensor, pixel: str, lane: int, plane: int = 0) -> str:
    if tensor.format.kind == "bits":
        within = f"(c >> 3) + {plane * tensor.plane_bytes + lane // 8}"
    else:
        within = f"(c + {lane}) * {tensor.format.bytes_for(1)}"
    return f"{name} + ({pixel}) * {tensor.pixel_bytes} + {within}"


def read(name: str, tensor: Tensor, pixel: str, lane: int, count: int, lanes: int) -> str:
    """`count` values from channel c + `lane`. The remaining lanes hold anything."""
    form = tensor.format
    if form.kind == "bits":
        value = f"splat({form.zero})"
        for plane in range(form.planes):
            source = address(name, tensor, pixel, lane, plane)
            mask = f"load_bits({source}, {form.bytes_for(count)}) >> {lane % 8}"
            value = f"add_where({value}, {mask}, {form.step << plane})"
        return value
    source = address(name, tensor, pixel, lane)
    if tensor.is_input and count < lanes:
        source = f"padded((uint8_t[4 * LANES]){{0}}, {source}, {form.bytes_for(count)})"
    value = f"{_LOADS[form.kind]}({source})"
    return f"add({value}, splat({form.zero}))" if form.zero else value


def write(tensor: Tensor, pixel: str, values: list[str], count: int, lanes: int) -> list[str]:
    """Stores `count` channels from c on into y."""
    form = tensor.format
    codes = [f"add({value}, splat({-form.zero}))" if form.zero else value for value in values]
    if form.kind == "bits":
        lines = []
        for plane in range(form.planes):
            masks = [f"test({code}, {form.step << plane})" for code in codes]
            lines += write_masks(tensor, pixel, masks, count, lanes, plane)
        return lines
    store = "store_bytes" if form.bytes_for(1) == 1 else "store"
    return [
        f"{store}({address('y', tensor, pixel, lane)}, {code}, {length});"
        for code, (lane, length) in zip(codes, spans(count, lanes), strict=True)
    ]


def write_masks(
    tensor: Tensor,
    pixel: str,
    masks: list[str],
    count: int,
    lanes: int,
    plane: int = 0,
    flips: int | None = None,
) -> list[str]:
    """Stores one bit for each channel, inverted where the bits at offset `flips` in w say so."""
    lines = []
    for lane, length in spans(count, max(lanes, 8)):
        size = tensor.format.bytes_for(length)
        bits = " | ".join(
            f"{masks[(lane + at) // lanes]} << {at}" for at, _ in spans(length, lanes)
        )
        if flips is not None:
            bits = f"({bits}) ^ load_bits(w + (c >> 3) + {flips + lane // 8}, {size})"
        if length % 8:
            bits = f"({bits}) & {2**length - 1}"
        lines.append(f"store_bits({address('y', tensor, pixel, lane, plane)}, {bits}, {size});")
    return lines


def constant(values: Constant, lane: int = 0) -> str:
    if not values.stride:
        return f"load_splat(w + {values.offset})"
    load = "load_s16" if values.stride == 2 else "load"
    return f"{load}(w + {values.offset} + (c + {lane}) * {values.stride})"
