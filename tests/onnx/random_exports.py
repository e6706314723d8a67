"""Seeded random graphs of the public functions, in every type, with axes of size 0 and 1."""

import math
from dataclasses import dataclass

import numpy as np

import faltung as ft

FLOATS = ["float32"] * 5 + ["float64", "float16", "bfloat16"]
INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "bool"]
SMOOTH = "sin cos tanh sigmoid softplus erf gelu silu arctan arcsinh leaky_relu expm1"
BOUNDED = "tan sinh cosh exp arcsin arccos arctanh log1p"
STEPPED = "floor ceil round sign isnan isinf isfinite logical_not"
COMPARISONS = "equal not_equal less less_equal greater greater_equal logical_and logical_xor"
DIVISIONS = "floor_divide trunc_divide remainder fmod"


@dataclass
class Value:
    x: ft.Expr
    shape: tuple
    # Whether it is a small multiple of 1/2, which every runtime computes without rounding. Only
    # such a value may meet a jump, such as a comparison.
    is_exact: bool = True


class RandomExport:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.inputs, self.arguments, self.log = [], {}, []
        # The coarsest float type that any value has.
        self.precision = "float32"
        self.pool = [self.new_input(self.random_shape(), self.pick(FLOATS + INTEGERS))]
        for _ in range(self.number(1, 7)):
            self.grow(self.pool[-1] if self.coin() else self.pick(self.pool))
        self.outputs = [self.pool[-1].x, self.pick(self.pool).x]
        # NumPy has no bfloat16 for ONNX Runtime to give.
        self.outputs = [
            y.astype("float32") if y.dtype.name == "bfloat16" else y for y in self.outputs
        ]

    def number(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def coin(self):
        return self.number(0, 1) == 1

    def pick(self, items):
        items = items.split() if isinstance(items, str) else items
        return items[self.number(0, len(items) - 1)]

    def function(self, names):
        self.log.append(self.pick(names))
        return getattr(ft, self.log[-1])

    def random_shape(self):
        return tuple(self.pick([0, 1, 1, 2, 2, 3, 3, 4, 5, 6]) for _ in range(self.number(0, 5)))

    def data(self, shape, dtype):
        values = self.rng.integers(-4, 5, shape)
        return (
            values / 2 if "float" in dtype else abs(values) if "uint" in dtype else values
        ).astype("float32" if dtype == "bfloat16" else dtype)

    def new_input(self, shape, dtype):
        declared = [n if n <= 1 or self.number(0, 2) else f"n{n}" for n in shape]
        values = self.arguments[f"x{len(self.inputs)}"] = np.asarray(self.data(shape, dtype))
        self.inputs.append(ft.input(f"x{len(self.inputs)}", declared, values.dtype))
        return Value(self.inputs[-1].astype(dtype), shape)

    def leaf(self, shape, dtype):
        dtype = np.dtype(dtype).name
        if self.coin():
            return self.new_input(tuple(shape), dtype).x
        values = np.asarray(self.data(shape, dtype))
        make = ft.parameter if self.coin() else ft.constant
        return make(values, dtype=values.dtype).astype(dtype)

    def partner(self, v):
        shape = [n if self.coin() else 1 for n in v.shape[self.number(0, len(v.shape)) :]]
        return self.leaf(shape, v.x.dtype)

    def axis(self, v):
        return self.number(0, max(len(v.shape) - 1, 0))

    def grow(self, v):
        """A function that refuses its operands adds nothing."""
        families = [
            self.elementwise,
            self.move,
            self.reduce,
            self.select,
            self.layer,
            self.sequence,
        ]
        known = len(self.log)
        try:
            y, keeps_exact = self.pick(families)(v)
            values = ft.function(self.inputs, y, device="reference")(self.arguments)
        except (ft.Error, IndexError):
            del self.log[known:]
            return
        self.log.append(f"{v.x.dtype.name}{list(v.shape)} -> {y.dtype.name}{list(values.shape)};")
        largest = abs(values.astype(float)).max(initial=0)
        # Runtimes refuse many operations on an unknown size that turns out to be 0.
        is_empty_by_chance = values.size == 0 and 0 not in y.shape
        if values.size > 3000 or y.ndim > 5 or largest > 60 or is_empty_by_chance:
            return
        for dtype in {v.x.dtype.name, y.dtype.name} & {"float16", "bfloat16"}:
            self.precision = min(self.precision, dtype)
        is_exact = v.is_exact and keeps_exact and (values.astype(float) * 2 % 1 == 0).all()
        self.pool.append(Value(y, values.shape, is_exact or "float" not in y.dtype.name))

    def elementwise(self, v):
        x = v.x
        match self.number(0, 9 if v.is_exact else 4):
            case 0:
                return self.function(SMOOTH)(x), False
            case 1:
                return self.function(BOUNDED)(ft.tanh(x) * 0.75), False
            case 2:
                return self.function("sqrt log arccosh")(abs(x * 1.0) + 2) / 3, False
            case 3:
                return self.function("add subtract multiply minimum maximum")(
                    x, self.partner(v)
                ), True
            case 4:
                return self.function("abs negative relu square")(
                    ft.clip(x, 0, 3) if self.coin() else x
                ), True
            case 5:
                return self.function(STEPPED)(x), True
            case 6:
                return self.function(COMPARISONS)(x, self.partner(v)), True
            case 7:
                return self.function(DIVISIONS)(x, abs(self.partner(v)) + 1), True
            case 8:
                return self.function("where")(self.partner(v) > 0, x, self.partner(v)), True
        self.log.append("astype")
        return abs(x).astype(self.pick(FLOATS + INTEGERS)), True

    def move(self, v):
        x, axis = v.x, self.axis(v)
        match self.number(0, 9):
            case 0:
                return self.function("transpose")(x, self.rng.permutation(x.ndim).tolist()), True
            case 1:
                self.log.append("slice")
                ends = [self.pick([None, *range(-5, 6)]) for _ in range(2)]
                return x[(*[slice(None)] * axis, slice(*ends, self.pick([1, 1, 2, -1, -2])))], True
            case 2:
                shape = [x.shape[i] for i in self.rng.permutation(x.ndim)]
                return self.function("reshape")(x, [math.prod(shape[:2]), *shape[2:]]), True
            case 3:
                other = self.leaf(
                    [*v.shape[:axis], self.number(0, 2), *v.shape[axis + 1 :]], x.dtype
                )
                return self.function("concat")([x, other, x][self.number(0, 1) :], axis), True
            case 4:
                widths = [(self.number(0, 2), self.number(0, 1)) for _ in v.shape]
                return self.function("pad")(
                    x, widths, mode=self.pick("constant edge reflect wrap")
                ), True
            case 5:
                return self.function("tile")(x, [self.number(0, 2) for _ in v.shape]), True
            case 6:
                return self.function("broadcast_to")(x, [self.number(0, 2), *x.shape]), True
            case 7:
                return self.function("stack")([x, x], axis), True
            case 8:
                self.log.append("arange")
                return x + ft.arange(x.shape[-1]).astype(x.dtype), True
        return self.function("flip")(x, axis), True

    def reduce(self, v):
        axis = self.pick([None, self.axis(v), self.axis(v), (0, -1)])
        match self.number(0, 4 if v.is_exact else 2):
            case 0:
                # A long product may overflow before it meets a zero.
                reduction = self.function("sum min max" if axis is None else "sum prod min max")
                return reduction(v.x, axis=axis, keepdims=self.coin()), True
            case 1:
                return self.function("mean var logsumexp norm")(v.x, axis=axis), False
            case 2:
                return self.function("cumsum softmax log_softmax")(v.x, axis=self.axis(v)), False
            case 3:
                return self.function("all any")(v.x, axis=axis), True
        return self.function("argmin argmax")(v.x, axis=self.axis(v)), True

    def select(self, v):
        x, axis = v.x, self.axis(v)
        count = self.number(0, min(v.shape[axis], 3))
        indices = self.rng.permutation(v.shape[axis])[:count] - self.number(0, 1) * v.shape[axis]
        along = indices.reshape([-1 if i == axis else 1 for i in range(x.ndim)])
        match self.number(0, 3 if v.is_exact else 2):
            case 0:
                return self.function("take")(
                    x, indices.astype(self.pick("int8 int32 int64")), axis
                ), True
            case 1:
                return self.function("take_along_axis")(x, along, axis), True
            case 2:
                mode = self.pick("replace add multiply minimum maximum")
                return self.function("put_along_axis")(x, along, 1, axis, mode=mode), True
        return self.function("top_k")(x, count, axis=axis, largest=self.coin())[
            self.number(0, 1)
        ], True

    def layer(self, v):
        x, channels, kernel = v.x, v.shape[1], [self.number(1, 3) for _ in v.shape[2:]]
        window = {"stride": self.number(1, 2), "padding": self.pick([0, 1, "same"])}
        groups, filters = self.pick([1, channels]), self.number(0, 3)
        match self.number(0, 7):
            case 0:
                w = self.leaf([filters * groups, channels // max(groups, 1), *kernel], x.dtype)
                bias = self.leaf([filters * groups], x.dtype) if self.coin() else None
                options = {"groups": groups, "dilation": self.number(1, 2), "flip": self.coin()}
                return self.function("conv")(x, w, bias, **window, **options), True
            case 1:
                w = self.leaf([channels, filters, *kernel], x.dtype)
                return self.function("conv_transpose")(x, w, groups=groups, **window), True
            case 2:
                pool = self.function("max_pool avg_pool sum_pool")
                return pool(x, kernel, ceil_mode=self.coin(), **window), False
            case 3:
                stored = [abs(self.leaf([channels], x.dtype)) + 1 for _ in range(self.pick([2, 4]))]
                return self.function("batch_norm")(x, *stored, epsilon=0.25), False
            case 4:
                return self.function("group_norm")(x, groups, epsilon=0.25), False
            case 5:
                mode = self.pick("nearest linear cubic")
                return self.function("resize")(x, scale=self.pick([0.5, 1.5, 2]), mode=mode), False
            case 6:
                return self.function("adaptive_avg_pool")(x, self.number(1, 3)), False
        self.log.append("grad")
        return ft.grad(ft.sum(ft.sin(ft.avg_pool(x, kernel, **window))), x), False

    def sequence(self, v):
        x, depth, count = v.x, v.shape[-1], self.number(0, 4)
        match self.number(0, 4):
            case 0:
                y = self.function("matmul")(x, self.leaf([depth, count], x.dtype))
                return y + self.leaf([count], y.dtype), True
            case 1:
                return self.function("matmul")(ft.swapaxes(x, -1, -2), x), True
            case 2:
                scale = self.leaf([depth], x.dtype) if self.coin() else None
                return self.function("layer_norm")(x, scale, scale, epsilon=0.25), False
            case 3:
                self.log.append("LSTM")
                return ft.nn.LSTM(depth, 2, rng=ft.Random(count))(x), False
        keys, mask = (
            self.leaf([count, depth], x.dtype),
            self.pick([None, self.leaf([count], "bool")]),
        )
        return self.function("attention")(x, keys, keys, mask=mask, causal=self.coin()), False
