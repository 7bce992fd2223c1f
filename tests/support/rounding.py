"""met-quantize's methods in NumPy, GPTQ as its paper has it, and a reader of what they write."""

import json
import struct

import numpy as np
from tiny.checkpoint import NUMPY_TYPES
from tiny.layouts import FP4, FP8, float_codes, nearest

# The codes, the inputs and outputs per scale, and what the largest weight is divided by.
SCHEMES = {
    "fp8": ("fp8", 0, 1, 448),
    "fp8-block": ("fp8", 128, 128, 448),
    "w8a8": ("int8", 0, 1, 127.5),
    "nvfp4": ("fp4", 16, 1, 6),
    "nvfp4a16": ("fp4", 16, 1, 6),
    "w4a16": ("int4", 128, 1, 7.5),
}
DIVISORS = dict(
    fp8=np.arange(448, 255, -16), int8=np.arange(125.5, 150, 2), int4=np.arange(7, 10.1, 0.25)
)


def read_tensors(folder):
    """name: (array, dtype), with every float format as its values."""
    tensors = {}
    for path in sorted(folder.glob("*.safetensors")):
        data = path.read_bytes()
        start = 8 + struct.unpack("<Q", data[:8])[0]
        for name, entry in json.loads(data[8:start]).items():
            if name == "__metadata__":
                continue
            dtype, (first, end) = entry["dtype"], entry["data_offsets"]
            array = np.frombuffer(data[start + first : start + end], NUMPY_TYPES.get(dtype, "<u2"))
            if dtype == "BF16":
                array = (array.astype("<u4") << 16).view("<f4")
            elif dtype == "F16":
                array = array.astype("<f4")
            elif dtype == "F8_E4M3":
                array = np.where(array & 128, -FP8[array & 127], FP8[array & 127])
            tensors[name] = array.reshape(entry["shape"]), dtype
    return tensors


def read_weights(folder):
    """Each tensor of the original model, dequantized."""
    tensors = {name: array for name, (array, _) in read_tensors(folder).items()}
    for key in [name for name in tensors if name.endswith(".weight_scale")]:
        module = key.removesuffix("_scale")
        steps = tensors.pop(key) / tensors.pop(f"{module}_global_scale", np.float32(1))
        codes = tensors.get(module)
        if codes is None:
            packed = tensors.pop(f"{module}_packed")
            pairs = packed.view("u1")
            nibbles = np.stack([pairs & 15, pairs >> 4], -1).reshape(len(packed), -1)
            codes = np.concatenate([FP4, -FP4])[nibbles] if packed.itemsize == 1 else nibbles - 8.0
            assert tuple(tensors.pop(f"{module}_shape", codes.shape)) == codes.shape
        rows = steps if len(steps) == len(codes) else steps.repeat(128, 0)[: len(codes)]
        tensors[module] = codes.astype("<f4") * rows.repeat(codes.shape[1] // steps.shape[1], 1)
    return tensors


def stored(x, dtype):
    """Rounds to nearest, ties to even."""
    x = np.asarray(x, "<f4")
    if dtype == "BF16":
        bits = x.view("<u4")
        return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view("<f4")
    return x.astype(NUMPY_TYPES[dtype]).astype("<f4")


class Rounder:
    """For one tensor. `peak` is the largest magnitude in all that are fused with it."""

    def __init__(self, scheme, dtype, peak, group=None, positive=False):
        self.kind, usual_group, self.block, self.reach = SCHEMES[scheme]
        self.group, self.dtype = group or usual_group, dtype
        self.peak, self.signed = np.float32(peak), self.kind == "int4" and not positive

    def round(self, weights, steps):
        x = weights / steps
        if self.kind in ("fp4", "fp8"):
            return nearest(x, FP4 if self.kind == "fp4" else FP8) * steps
        half = 8 if self.kind == "int4" else 128
        return np.clip(np.rint(x), -half, half - 1) * steps

    def candidates(self, peaks, search):
        usual = np.abs(peaks) / np.float32(self.reach)
        if self.kind == "fp4":
            divisor = 1 / self.peak * np.float32(1536 if search else 2688)
            codes = float_codes(usual * divisor, FP8).astype(int)
            tried = [np.clip(codes + i, 8, 126) for i in range(-2, 8)] if search else [codes]
            return [FP8[code] / divisor for code in tried]
        reach = -peaks if self.signed else np.abs(peaks)
        tried = [reach / np.float32(d) for d in DIVISORS[self.kind]] if search else [usual]
        return [stored(scale, self.dtype) for scale in tried]

    def steps(self, weights, search=True, importance=None):
        """Each weight's scale."""
        weights = weights.astype("<f4")
        n, k = weights.shape
        group, block = self.group or k, self.block

        def cut(x):
            x = np.pad(np.broadcast_to(x, (n, k)), [(0, -n % block), (0, 0)])
            x = x.reshape(-1, block, k // group, group).swapaxes(1, 2)
            return x.reshape(*x.shape[:2], -1)

        cells, weight = cut(weights), cut(1.0 if importance is None else importance)
        peaks = np.take_along_axis(cells, np.abs(cells).argmax(2, keepdims=True), 2)
        tried = np.stack(self.candidates(peaks, search))
        errors = ((self.round(cells, tried) - cells) ** 2 * weight).sum(3, keepdims=True)
        best = np.take_along_axis(tried, errors.argmin(0)[None], 0)[0, ..., 0]
        return best.repeat(block, 0)[:n].repeat(group, 1)

    def plain(self, weights, search=True, importance=None):
        return self.round(weights, self.steps(weights, search, importance))

    def gptq(self, weights, x):
        squares = (x * x).sum(0)
        steps = self.steps(weights, importance=squares + 0.01 * squares.mean())
        order = np.argsort(-squares, kind="stable")
        upper = np.linalg.cholesky(np.linalg.inv(damped(x)[np.ix_(order, order)])).T
        w, steps = weights.T[order].astype(float), steps.T[order]
        for j in range(len(order)):
            w[j:] -= np.outer(upper[j, j:], (w[j] - self.round(w[j], steps[j])) / upper[j, j])
        return w[np.argsort(order)].T


def damped(x):
    gram = x.T @ x
    squares = np.diag(gram)
    return gram + np.diag(0.01 * squares.mean() + 3 * x.shape[1] / len(x) * squares)


def refit(weights, x, targets):
    return weights + 0.5 * np.linalg.solve(damped(x), x.T @ (targets - x @ weights.T)).T
