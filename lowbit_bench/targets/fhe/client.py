"""What the client computes in the clear, before encryption and after decryption.

Exports hold a copy of this file, so it needs nothing but NumPy.
"""

from typing import Any

import numpy as np

Steps = list[dict[str, Any]]


def encode(model: dict[str, Any], sample: Any) -> np.ndarray:
    """The integers to encrypt for one raw sample. `model` is an export's model.json."""
    with np.errstate(invalid="ignore", over="ignore"):
        raw = np.asarray(sample).astype(model["dtype"])
    valid = np.array_equal(raw, sample) if raw.dtype == np.uint8 else np.isfinite(raw).all()
    shapes = (tuple(n for n in model["shape"] if n != 1), (np.prod(model["shape"]),))
    if not valid or raw.squeeze().shape not in shapes:
        raise ValueError(f"Expected one raw sample of {model['dtype']} in shape {model['shape']}.")
    return run(model["encoding"], raw[None])[0]


def decode(model: dict[str, Any], decrypted: np.ndarray) -> np.ndarray:
    """The class scores for one decrypted answer."""
    return run(model["decoding"], decrypted[None]).reshape(model["output_shape"])


def run(steps: Steps, x: np.ndarray) -> np.ndarray:
    """Applies the steps to a batch, and returns one flat row for each sample."""
    for step in steps:
        x = x.reshape(len(x), step["channels"], -1)
        if step["op"] == "rescale":
            x = _rescale(step, x)
        elif step["op"] == "bit_planes":
            x = 2 * np.unpackbits(x.astype(np.uint8), axis=1, bitorder="little").astype(int) - 1
        elif step["op"] == "to_codes":
            x = (x.astype(np.int64) - step["low"]) // step["step"]
        else:  # from_codes
            x = x * np.array(step["step"])[:, None] + np.array(step["low"])[:, None]
    return x.reshape(len(x), -1)


def _rescale(step: dict[str, Any], x: np.ndarray) -> np.ndarray:
    scale, bias = (np.array(step[name], np.float32)[:, None] for name in ("scale", "bias"))
    y = bias + x.astype(np.float32) * scale
    if step["mode"] == "sign":
        return np.where(y >= 0, 1, -1)
    if step["low"] is not None or step["high"] is not None:
        y = np.clip(y, step["low"], step["high"])
    return np.rint(y) if step["mode"] == "round" else y
