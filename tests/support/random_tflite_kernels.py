"""Seeded random models of one kind each: the kernels that ``random_tflite`` can't chain.

Each function takes a ``Kernel``, adds a layer to it, and gives the outputs.
"""

from math import prod, sqrt

import numpy as np

from support.tflite_models import Writer

# Each builder, with its type of activation and its reference.
KINDS = {}


def kind(reference, *dtypes):
    def register(build):
        for dtype in dtypes:
            KINDS[f"{build.__name__}-{dtype}"] = build, np.dtype(dtype), reference
        return build

    return register


def random_kernel(name, seed, runs=3):
    """A model's bytes, and a stream of inputs for it."""
    build, dtype, _ = KINDS[name]
    k = Kernel(seed, dtype, runs)
    outputs = build(k)
    return k.finish(k.inputs, outputs if isinstance(outputs, list) else [outputs]), k.stream


class Kernel(Writer):
    def __init__(self, seed, dtype, runs):
        super().__init__()
        self.rng, self.dtype, self.count = np.random.default_rng(seed), dtype, 0
        self.inputs, self.stream = [], [{} for _ in range(runs)]
        self.floats, self.wide = dtype.kind == "f", dtype == np.int16
        self.middle = 128 * (dtype == np.uint8)

    def int(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def choice(self, *items):
        return items[self.int(0, len(items) - 1)]

    def shape(self, rank, largest=7):
        return [self.int(1, largest) for _ in range(rank)]

    def near(self, scale):
        return float(np.float32(scale * 2 ** self.choice(0, *self.rng.uniform(-1.5, 1.5, 3))))

    def new(self, shape, scale=None, zero=None, dtype=None, **options):
        """A tensor whose range is about -4 to 4, unless it has a ``scale``."""
        dtype, self.count = np.dtype(dtype or self.dtype), self.count + 1
        if dtype.kind != "f" and (dtype.itemsize < 4 or scale) and dtype.kind != "b":
            usual = 0 if dtype.itemsize > 1 else self.int(-60, 60) + self.middle
            options["scale"] = scale or self.near(8 / 256**dtype.itemsize)
            options["zero"] = usual if zero is None else zero
        return self.tensor(f"t{self.count}", shape, dtype, **options)

    def levels(self, shape, dtype=None):
        dtype = np.dtype(dtype or self.dtype)
        if dtype.kind == "f":
            return self.rng.normal(0, 1, shape).astype(dtype)
        limits = np.iinfo(dtype)
        values = self.rng.integers(limits.min, limits.max + 1, shape)
        extremes = np.where(values % 2, limits.min, limits.max)
        return self.choice(values, values, values, values // 16, extremes).astype(dtype)

    def input(self, shape, values=None, **options):
        self.inputs.append(x := self.new(shape, **options))
        for feeds in self.stream:
            feeds[x.name] = np.asarray(values() if values else self.levels(shape, x.dtype), x.dtype)
        return x

    def indices(self, shape, size):
        return self.input(shape, lambda: self.rng.integers(0, size, shape), dtype=np.int32)

    def weights(self, shape, *, per_channel=False, axis=0, dtype=np.int8):
        """They keep the size of a sum near that of its terms."""
        size = 1 / sqrt(prod(shape) / shape[axis])
        if dtype == np.float32:
            return self.constant(self.rng.normal(0, size, shape), dtype)
        most = np.iinfo(dtype).max
        scales = [self.near(size / most) for _ in range(shape[axis] if per_channel else 1)]
        values = self.levels(shape, dtype).clip(-most)
        return self.constant(values, dtype, scale=np.float32(scales), axis=axis)

    def bias(self, x, weights, channels, dtype=np.int32):
        values = self.rng.normal(0, 0.3, channels)
        if x.scale is None:
            return self.constant(values, np.float32)
        steps = np.float32(x.scale) * weights.scale
        return self.constant((values / steps).clip(-(2**30), 2**30), dtype, scale=steps)

    def emit(self, kind, inputs, shape, table="", *, like=None, y=None, **options):
        y = y or (self.new(shape, like.scale, like.zero) if like else self.new(shape))
        operands = [self.constant(x) if isinstance(x, list | int) else x for x in inputs]
        self.operator(kind, operands, [y], table, **options)
        return y


def _product(k, weight_type, bias_type):
    what = k.choice("FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV")
    depth, units, per_channel = k.choice(3, 40, 700), k.int(1, 9), k.choice(True, False)
    size, window = k.shape(2), {"StrideH": 1, "StrideW": 1}
    if what == "FULLY_CONNECTED":
        x, shape, own = k.input([size[0], 3 * depth]), [size[0], units], [units, 3 * depth]
        options = {"AsymmetricQuantizeInputs": k.floats and k.choice(True, False)}
    elif what == "DEPTHWISE_CONV_2D":
        x, shape, own = k.input([2, *size, units]), [2, *size, units], [1, *k.shape(2, 3), units]
        options, per_channel = window | {"DepthMultiplier": 1}, True
    else:
        x, shape = k.input([2, *size, depth]), [2, *size, units]
        own, options = [units, *k.shape(2, 3), depth], window
    axis = 3 * (what == "DEPTHWISE_CONV_2D")
    w = k.weights(own, per_channel=per_channel, axis=axis, dtype=weight_type)
    bias = k.bias(x, w, units, bias_type)
    table = {"CONV_2D": "Conv2D", "DEPTHWISE_CONV_2D": "DepthwiseConv2D"}.get(what)
    if what == "TRANSPOSE_CONV":
        return k.emit(what, [shape, w, x, bias], shape, "TransposeConv", **options)
    # tflite-micro crashes on an int16 depthwise layer that has no bias.
    bias = bias if k.floats or what == "DEPTHWISE_CONV_2D" else k.choice(bias, bias, None)
    options["FusedActivationFunction"] = k.choice(0, 0, 1)
    return k.emit(what, [x, w, bias], shape, table or "FullyConnected", **options)


@kind("micro", "int16")
def product(k):
    return _product(k, np.int8, np.int64)


@kind("litert", "float32")
def dynamic_range(k):
    return _product(k, np.int8, np.float32)


@kind("micro", "int16")
def sums_past_32_bits(k):
    depth = k.int(600, 1500)
    x = k.input([4, depth], lambda: k.rng.integers(20_000, 32_768, (4, depth)) * k.choice(1, -1))
    scales = np.float32([k.near(k.choice(1e-2, 1e-5, 1e-6)) for _ in range(16)])
    values = k.rng.integers(100, 128, (16, 1, 1, depth))
    values[:4] *= k.rng.choice([-1, 1], values[:4].shape)
    w, image = k.constant(values, np.int8, scale=scales), [1, 1, 4, depth]
    x = k.emit("RESHAPE", [x, image], image, like=x)
    inputs = [x, w, k.bias(x, w, 16, np.int64)]
    return k.emit("CONV_2D", inputs, [1, 1, 4, 16], "Conv2D", like=x, StrideH=1, StrideW=1)


@kind("micro", "int16")
def long_sums_in_32_bits(k):
    """With an int32 bias, the reference's convolution has 32-bit sums, which these fit."""
    depth = k.int(1200, 2500)
    x, w = k.input([1, 4, 4, depth]), k.weights([16, 1, 1, depth], per_channel=True, axis=0)
    y = k.new([1, 4, 4, 16], x.scale * float(w.scale.min()) * k.near(2**15))
    inputs = [x, w, k.constant(np.zeros(16), np.int32, scale=np.float32(x.scale) * w.scale)]
    return k.emit("CONV_2D", inputs, y.shape, "Conv2D", y=y, StrideH=1, StrideW=1)


@kind("micro", "int8")
def four_bit_weights(k):
    depth, units = k.int(1, 9), k.int(1, 9)
    x, halves = k.input([2, depth]), k.rng.integers(0, 256, (depth * units + 1) // 2, np.uint8)
    w = k.tensor("w", (units, depth), scale=np.float32([0.05]), data=halves, type_name="INT4")
    return k.emit("FULLY_CONNECTED", [x, w, k.bias(x, w, units)], [2, units], "FullyConnected")


@kind("litert", "float32")
def float16_weights(k):
    depth, units = k.int(1, 9), k.int(1, 9)
    halves = k.constant(k.levels((units, depth)), np.float16)
    inputs = [k.input([2, depth]), k.emit("DEQUANTIZE", [halves], halves.shape), None]
    return k.emit("FULLY_CONNECTED", inputs, [2, units], "FullyConnected")


@kind("micro", "int16")
def arithmetic(k):
    what, shape = k.choice("ADD", "SUB", "MUL", "SQUARED_DIFFERENCE"), k.shape(3)
    a = k.input(shape)
    b = k.input(shape[k.int(0, 2) :], scale=k.choice(None, a.scale))
    if what == "SQUARED_DIFFERENCE":
        return k.emit(what, [a, b], shape, y=k.new(shape, a.scale * 8))
    options = {"FusedActivationFunction": k.choice(0, 1, 3), "like": k.choice(None, a)}
    return k.emit(what, [a, b], shape, what.title(), **options)


@kind("micro", "int16")
def activation(k):
    what, x = k.choice("LOGISTIC", "TANH", "RELU", "RELU6", "LEAKY_RELU", "ABS"), k.input([500])
    if what in ("LOGISTIC", "TANH"):
        x = k.input([500], scale=k.choice(None, 2.0 ** k.int(-14, -9), k.near(1e-3)))
        return k.emit(what, [x], x.shape, y=k.new(x.shape, 2**-15))
    options = {"table": "LeakyRelu", "Alpha": 0.2} if what == "LEAKY_RELU" else {}
    return k.emit(what, [x], x.shape, **options)


@kind("micro", "int16")
def reciprocal_root(k):
    x = k.input([500], lambda: k.rng.integers(0, 2 ** k.rng.integers(1, 16, 500)))
    return k.emit("RSQRT", [x], x.shape, y=k.new(x.shape, k.near(0.002)))


@kind("micro", "int16")
def product_of_variables(k):
    rows, columns, depth = *k.shape(2), k.choice(1, 9, 256)
    a, b = k.input([2, rows, depth]), k.input([2, depth, columns])
    # Results may saturate, but must not pass 32 bits, where the reference wraps.
    y = k.new([2, rows, columns], k.near(a.scale * sqrt(depth) * k.choice(0.01, 4)))
    return k.emit("BATCH_MATMUL", [a, b], y.shape, "BatchMatMul", y=y)


@kind("litert", "int32")
def floor_division(k):
    x = k.input([300], lambda: k.levels([300]) >> k.rng.integers(1, 30, 300))
    divisor = k.choice(1, 3, 80, 2**20, k.int(2, 2**29))
    return [k.emit(what, [x, divisor], x.shape) for what in ("FLOOR_DIV", "FLOOR_MOD")]


@kind("litert", "int16")
def interpolated_table(k):
    x = k.input([500])
    return k.emit(k.choice("EXP", "GELU"), [x], x.shape)


@kind("micro", "int16")
def pool(k):
    x = k.input([1, *k.shape(3)])
    if k.choice(True, False):
        return k.emit(k.choice("MEAN", "SUM"), [x, [1, 2]], [1, x.shape[3]], "Reducer")
    window = {"FilterHeight": k.int(1, 4), "FilterWidth": k.int(1, 4), "StrideH": 1, "StrideW": 1}
    what = k.choice("AVERAGE_POOL_2D", "MAX_POOL_2D")
    return k.emit(what, [x], x.shape, "Pool2D", like=x, **window)


@kind("micro", "int8", "int16")
def requantise(k):
    x, dtype = k.input([300]), k.choice(np.int8, np.int16, np.int32)
    return k.emit(
        "QUANTIZE", [x], x.shape, y=k.new(x.shape, 1e-4 if dtype == np.int32 else None, dtype=dtype)
    )


@kind("micro", "int8", "int16")
def wide_softmax(k):
    x = k.input(k.shape(2, 40))
    y = k.new(x.shape, 2**-15 if k.wide else 2**-16, 0 if k.wide else -32768, np.int16)
    return k.emit("SOFTMAX", [x], x.shape, "Softmax", y=y, Beta=k.near(1.0))


@kind("micro", "int8")
def log_softmax(k):
    x = k.input(k.shape(2, 40), scale=k.near(k.choice(0.01, 0.05, 0.3)))
    return k.emit("LOG_SOFTMAX", [x], x.shape, y=k.new(x.shape, 1 / 16, 127))


@kind("micro", "int8")
@kind("litert", "uint8")
def l2_normalisation(k):
    x = k.input([9, k.choice(1, 2, 5, 300)])
    return k.emit("L2_NORMALIZATION", [x], x.shape, "L2Norm", y=k.new(x.shape, 1 / 128, k.middle))


@kind("micro", "int8")
def division(k):
    """The reference stops at a zero divisor, and is undefined where it would shift by 32."""
    shape, zero = k.shape(3), k.int(-60, 60)

    def away(least):
        return lambda: zero + k.rng.integers(least, 64, shape) * k.rng.choice([-1, 1], shape)

    a, b = k.input(shape, away(16), zero=zero), k.input(shape, away(1), zero=zero)
    return k.emit("DIV", [a, b], shape, "Div", y=k.new(shape, a.scale / b.scale / k.near(24)))


@kind("micro", "int8")
@kind("litert", "uint8", "int16")
def bilinear(k):
    x, how = k.input([2, *k.shape(3)]), k.choice("AlignCorners", "HalfPixelCenters", None)
    size = k.shape(2, 20)
    if k.middle:  # LiteRT's float32 is exact only for such sizes
        ends = how == "AlignCorners"
        size = [(n - ends) * k.choice(1, 2, 4, 8) + ends for n in x.shape[1:3]]
    options = {how: True} if how else {}
    shape = [2, *size, x.shape[3]]
    return k.emit("RESIZE_BILINEAR", [x, size], shape, "ResizeBilinear", like=x, **options)


@kind("micro", "int8")
def comparison(k):
    what = k.choice("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
    a = k.input(k.shape(3), scale=k.near(k.choice(0.03, 0.001)))
    b = k.input(a.shape, scale=k.choice(a.scale, k.near(a.scale)), zero=a.zero)
    truths = k.emit(what, [a, b], a.shape, y=k.new(a.shape, dtype=bool))
    other = k.input(a.shape[2:], scale=a.scale, zero=a.zero)
    return [truths, k.emit("SELECT_V2", [truths, a, other], a.shape, like=a)]


@kind("micro", "int8")
@kind("litert", "uint8")
def arg_extreme(k):
    x, axis = k.input(k.shape(3, 12)), k.int(0, 2)
    y = k.new(np.delete(x.shape, axis), dtype=np.int32)
    what, table = k.choice(("ARG_MAX", "ArgMax"), ("ARG_MIN", "ArgMin"))
    return k.emit(what, [x, [axis]], y.shape, table, y=y, OutputType=2)


@kind("litert", "int8", "uint8", "float32")
def top_k(k):
    x = k.input(k.shape(2, 12))
    shape = [x.shape[0], k.int(1, x.shape[1])]
    outputs = [k.new(shape, x.scale, x.zero), k.new(shape, dtype=np.int32)]
    k.operator("TOPK_V2", [x, k.constant(shape[1])], outputs)
    return outputs


@kind("litert", "int8", "int16")
def gather(k):
    x, axis, shape = k.input(k.shape(3)), k.int(0, 2), k.shape(k.int(1, 2), 4)
    if k.choice(True, False):
        indices = k.indices([*shape, axis + 1], np.array(x.shape[: axis + 1]))
        return k.emit("GATHER_ND", [x, indices], [*shape, *x.shape[axis + 1 :]], like=x)
    result = [*x.shape[:axis], *shape, *x.shape[axis + 1 :]]
    return k.emit(
        "GATHER", [x, k.indices(shape, x.shape[axis])], result, "Gather", like=x, Axis=axis
    )


@kind("litert", "int8")
def scatter(k):
    rows, count, width = k.shape(3)
    x = k.input([count, width], lambda: k.rng.integers(-15, 16, (count, width)))
    places = k.choice(k.indices([count, 1], rows), k.rng.integers(0, rows, (count, 1)).tolist())
    return k.emit("SCATTER_ND", [places, x, [rows, width]], [rows, width], like=x)


def _lstm(k, extras):
    batch, depth, units = k.shape(3, 5)
    steps, major = k.choice(1, 2, 5, 5, 5, 33 if k.floats else 67), k.choice(True, False)
    lead = [steps, batch] if major else [batch, steps]
    coupled, peepholes, projects, norms = (extras and k.choice(True, False) for _ in range(4))
    width, dtype = k.int(1, 5) if projects else units, np.float32 if k.floats else np.int8
    x, y = k.input([*lead, depth]), k.new([*lead, width], k.near(2 / 256**k.dtype.itemsize))

    def each(make, present=True, count=4):
        return [make() if present and (n or not coupled) else None for n in range(count)]

    weights = each(lambda: k.weights([units, depth], dtype=dtype))
    cell_type, cell_scale = np.float32 if k.floats else np.int16, 2.0 ** k.int(-14, -9)
    inputs = [
        x,
        *weights,
        *each(lambda: k.weights([units, width], dtype=dtype)),
        *each(lambda: k.weights([units], dtype=dtype), peepholes, 3),
        *(w and k.bias(x, w, units, np.int64 if k.wide else np.int32) for w in weights),
        k.weights([width, units], dtype=dtype) if projects else None,
        k.weights([width], dtype=dtype) if projects else None,
        k.new([batch, width], y.scale, y.zero, variable=True),
        k.new([batch, units], cell_scale, dtype=cell_type, variable=True),
        *each(lambda: k.weights([units], dtype=dtype), norms and units > 2),
    ]
    options = {"TimeMajor": major, "CellClip": k.choice(0, 0.7, 10), "FusedActivationFunction": 4}
    options["ProjClip"] = k.choice(0, 0.5) * projects
    what = "UNIDIRECTIONAL_SEQUENCE_LSTM"
    return k.emit(what, inputs, y.shape, "UnidirectionalSequenceLSTM", y=y, **options)


@kind("micro", "int8", "int16", "float32")
def lstm(k):
    return _lstm(k, extras=False)


@kind("litert", "float32")
def lstm_variants(k):
    return _lstm(k, extras=True)


@kind("micro", "int8", "float32")
def svdf(k):
    (batch, depth, units, memory), rank = k.shape(4, 5), k.int(1, 2)
    held = np.float32 if k.floats else k.choice(np.int8, np.int16)
    x, filters = k.input([batch, depth]), units * rank
    features = k.weights([filters, depth], dtype=np.float32 if k.floats else np.int8)
    times = k.weights([filters, memory], dtype=held)
    # The reference wraps where an int8 state with a zero point saturates.
    scale, zero = (0.002, 0) if held == np.int16 else k.choice((0.02, 0), (0.5, k.int(-30, 30)))
    state = k.new([batch, filters * memory], scale, zero, held, variable=True)
    inputs = [x, features, times, k.bias(state, times, units), state]
    return k.emit("SVDF", inputs, [batch, units], "SVDF", Rank=rank, FusedActivationFunction=1)


def _handle(k):
    handle = k.tensor("handle", (), type_name="RESOURCE")
    k.operator("VAR_HANDLE", [], [handle], "VarHandle", Container="", SharedName="history")
    return handle


def _ring_buffer(k, held):
    """The last few frames, in a variable of the type ``held``."""
    frames, width = k.int(2, 5), k.int(1, 5)
    like, converts = k.new([frames, width]), held != k.dtype
    first = k.constant(k.levels(like.shape, held), held, scale=like.scale, zero=like.zero)
    k.operator("ASSIGN_VARIABLE", [_handle(k), first], [])
    k.operator("CALL_ONCE", [], [], "CallOnce", InitSubgraphIndex=k.subgraph([], []))
    x, handle = k.input([1, width], scale=like.scale, zero=like.zero), _handle(k)
    old = k.emit("READ_VARIABLE", [handle], like.shape, y=k.new(like.shape, x.scale, x.zero, held))
    old = k.emit("QUANTIZE", [old], like.shape, like=x) if converts else old
    both = k.emit("CONCATENATION", [old, x], [frames + 1, width], "Concatenation", like=x)
    kept = k.emit("SLICE", [both, [1, 0], [frames, width]], like.shape, like=x)
    if converts:
        kept = k.emit("DEQUANTIZE", [kept], like.shape, y=k.new(like.shape, dtype=held))
    k.operator("ASSIGN_VARIABLE", [handle, kept], [])
    return both


@kind("micro", "int8", "int16", "float32")
def variable(k):
    return _ring_buffer(k, k.dtype)


@kind("micro", "int8")
def variable_left_in_floats(k):
    return _ring_buffer(k, np.float32)


@kind("micro", "int8", "float32")
def branches(k):
    like, numbers = k.new(k.shape(2)), []
    for what in ("ADD", "MUL"):
        x = k.new(like.shape, like.scale, like.zero)
        numbers.append(k.subgraph([x], [k.emit(what, [x, x], x.shape, what.title(), like=x)]))
    flag = k.input([1], lambda: [k.choice(True, False)], dtype=bool)
    x = k.input(like.shape, scale=like.scale, zero=like.zero)
    options = {"ThenSubgraphIndex": numbers[0], "ElseSubgraphIndex": numbers[1]}
    return k.emit("IF", [flag, x], x.shape, "If", like=x, **options)


@kind("litert", "int8", "float32")
def loop(k):
    """Adds up the first few rows of a table. With floats, an input says how many."""
    like = k.new([k.int(2, 5), k.int(1, 5)])
    rows, width = like.shape

    def carried():
        counters = [k.new([], dtype=np.int32) for _ in range(2)]
        return counters + [k.new(shape, like.scale, like.zero) for shape in (like.shape, [width])]

    given = carried()
    condition = k.subgraph(given, [k.emit("LESS", given[:2], [], y=k.new([], dtype=bool))])
    turn, count, table, total = given = carried()
    row = k.emit("GATHER", [table, turn], [width], "Gather", like=like)
    turn = k.emit("ADD", [turn, 1], [], "Add", y=k.new([], dtype=np.int32))
    body = k.subgraph(
        given, [turn, count, table, k.emit("ADD", [total, row], [width], "Add", like=like)]
    )

    count = k.indices([], rows + 1) if k.floats else k.constant(k.int(1, rows))
    tensors = [k.input(shape, scale=like.scale, zero=like.zero) for shape in (like.shape, [width])]
    lasts, options = carried(), {"CondSubgraphIndex": condition, "BodySubgraphIndex": body}
    k.operator("WHILE", [k.constant(0), count, *tensors], lasts, "While", **options)
    return lasts[3]


@kind("litert", "float32")
def detection(k):
    boxes, classes, background = k.int(8, 30), k.int(1, 3), k.int(0, 1)
    shape = [1, boxes, classes + background]
    anchors = k.constant(k.rng.uniform(0.2, 0.8, (boxes, 4)), np.float32)
    inputs = [k.input([1, boxes, 4]), k.input(shape, lambda: k.rng.random(shape)), anchors]
    outputs = [k.new([]) for _ in range(4)]
    k.operator(
        "TFLite_Detection_PostProcess",
        inputs,
        outputs,
        max_detections=k.int(1, 3),
        max_classes_per_detection=1,
        detections_per_class=k.int(3 if classes == 1 else 2, 4),
        use_regular_nms=k.choice(True, False),
        num_classes=classes,
        nms_score_threshold=0.05,
        nms_iou_threshold=k.choice(0.3, 0.5),
        **{"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0},
    )
    return outputs


@kind("litert", "int8")
def update_slice(k):
    x = k.input(k.shape(3))
    part = k.input([k.int(1, n) for n in x.shape], scale=x.scale, zero=x.zero)
    return k.emit("DYNAMIC_UPDATE_SLICE", [x, part, k.indices([3], 8)], x.shape, like=x)


@kind("litert", "int8")
def floats_between(k):
    """What the converter leaves in floats, and needs none to run."""
    x = k.input([1, *k.shape(2), 4])

    def real(kind, inputs, shape=x.shape, table="", **options):
        return k.emit(kind, inputs, shape, table, y=k.new(shape, dtype=np.float32), **options)

    y, window = real("DEQUANTIZE", [x]), {"FilterHeight": 2, "FilterWidth": 3}
    y = real("POW", [y, k.constant(k.int(2, 3), np.float32)]) if k.choice(True, False) else y
    y = real("ADD", [real(k.choice("ELU", "TANH", "LOGISTIC"), [y]), y], table="Add")
    y = real("MAX_POOL_2D", [y], table="Pool2D", StrideH=1, StrideW=1, **window)
    y = real("PAD", [y, [[0, 0], [0, 0], [0, 0], [1, 2]]], [*x.shape[:3], 7])
    return k.emit("QUANTIZE", [y], y.shape)


@kind("litert", "int8", "float32")
def list_update(k):
    """``x[i] = y``, as the converter writes it in a loop."""
    rows, width = k.int(3, 6), k.int(1, 5)
    x, i = k.input([rows, width]), k.indices([1], rows)
    y = k.input([1, width], scale=x.scale, zero=x.zero)

    def pair(first, second):
        joined = k.new([2], dtype=np.int32)
        return k.emit("CONCATENATION", [first, [second]], [2], "Concatenation", y=joined)

    following = k.emit("ADD", [i, 1], [1], "Add", y=k.new([1], dtype=np.int32))
    before, after = (
        k.emit("SLICE", [x, *box], (), y=k.new(x.shape, x.scale, x.zero, dynamic_batch=True))
        for box in (([0, 0], pair(i, -1)), (pair(following, 0), [-1, -1]))
    )
    return k.emit("CONCATENATION", [before, y, after], x.shape, "Concatenation", like=x)
