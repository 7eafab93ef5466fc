"""The operators. Every format and every type is expressed in these."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import Any, Literal, Self

from .dtypes import Array
from .graph import Op, Operand, Tensor
from .program import IDENTITY, Program, constant

Pair = tuple[int, int]
Groups = tuple[tuple[int, ...], ...]  # of a pod's chips, by their numbers
Precision = Literal["bf16", "high", "highest"]

# The limit on a product's stride, dilation and padding.
MAX_STEP = (1 << 16) - 1

# The functions that a Fold may use, and the word that each one leaves unchanged.
FOLD_IDENTITIES = {
    "add": constant(-0.0),
    "mul": constant(1.0),
    "max": constant(float("-inf")),
    "min": constant(float("inf")),
    "int_add": constant(0),
    "int_mul": constant(1),
    "int_max": constant(-(1 << 31)),
    "int_min": constant((1 << 31) - 1),
    "and": constant(-1),
    "or": constant(0),
    "xor": constant(0),
}


@dataclass(frozen=True, eq=False, kw_only=True)
class Map(Op):
    """Runs ``program`` for each element. All the operands have one shape.

    An integer result must fit its output's type. With the default program, this is a copy.
    """

    program: Program = IDENTITY


@dataclass(frozen=True, eq=False, kw_only=True)
class Fold(Op):
    """Combines the results of ``program`` over the inputs' last ``axes`` axes, in some order.

    The output has the other axes. A fold of quantised integers may have an ``epilogue`` of one
    input, which turns each total into the result.
    """

    function: str
    axes: int
    program: Program = IDENTITY
    epilogue: Program = IDENTITY


@dataclass(frozen=True, eq=False, kw_only=True)
class Product(Op):
    """A convolution on the MXU. A matrix product is one whose kernel is 1x1.

    The inputs begin with ``terms`` pairs, whose products are summed. A pair is activations
    [*batch, height, width, channels] and weights [*batch, kernel height, kernel width,
    channels / groups, outputs]. The other inputs, and the outputs, are [*batch, output height,
    output width, outputs]. ``epilogue`` takes the sum and those inputs, and gives the outputs.

    ``padding`` is (top, left), and the outputs' shape implies the rest. Every cell outside the
    image holds ``pad``, which is 0 for floats. Int8 activations give int32 sums, which wrap; their
    weights are int8, or int16 constants from -255 to 255. Float activations give float32 sums,
    and their weights are floats, or int8 or int4 constants. The MXU multiplies bfloat16s, so
    ``precision`` says how many bfloat16 parts stand for each float32: one, two or three.
    """

    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    padding: Pair = (0, 0)
    pad: int = 0
    groups: int = 1
    precision: Precision = "bf16"
    terms: int = 1
    epilogue: Program = IDENTITY
    # The share of the multiplications that the model asked for, if a rewrite has added others.
    useful: float = 1.0

    @property
    def pairs(self) -> list[tuple[Operand, Operand]]:
        return [(self.inputs[2 * k], self.inputs[2 * k + 1]) for k in range(self.terms)]

    @property
    def others(self) -> tuple[Operand, ...]:
        """The epilogue's inputs after the sum."""
        return self.inputs[2 * self.terms :]

    @property
    def macs(self) -> int:
        return round(self.outputs[0].view.size * prod(self.inputs[1].shape[-4:-1]) * self.useful)


@dataclass(frozen=True, eq=False, kw_only=True)
class Copy(Op):
    """Assembles one tensor, as a pad or a concatenation does: each input goes to its output.

    The outputs are views that cover the tensor, and no element is written twice.
    """


@dataclass(frozen=True, eq=False, kw_only=True)
class Gather(Op):
    """``table[indices]`` for a table [rows, *rest] and int32 indices, which are clamped.

    The output is [*indices, *rest]. The table's rows may overlap, as a dynamic slice's do.
    """


@dataclass(frozen=True, eq=False, kw_only=True)
class Update(Op):
    """A tensor with some rows replaced, one index after another. It happens in place if it can.

    The inputs are a table [rows, *rest], int32 indices, which are clamped, and any operands
    [*indices, *rest]. ``program`` takes the row's element and the operands', and gives the new
    one. The output is the same view of a tensor that is otherwise equal to the table's.
    """

    program: Program

    @property
    def as_map(self) -> Map:
        """What the vector unit computes for each row: the program and its operands' types."""
        table, _, *operands = self.inputs
        return Map(inputs=(table, *operands), outputs=(table,), program=self.program)


@dataclass(frozen=True, eq=False, kw_only=True)
class Loop(Op):
    """Runs ``body`` ``count`` times, as a loop on the scalar unit.

    The ``parameters`` hold the inputs in the first turn, and the ``results`` of the turn before
    in the others. The outputs are their last values. The body may read any tensor from before the
    loop. A ``conditional`` loop ends early: before any turn whose first parameter is false or, if
    that is an int32 from 0 to ``count`` that never changes, after so many turns.
    """

    parameters: tuple[Tensor, ...]
    body: tuple[Op, ...]
    results: tuple[Operand, ...]
    count: int
    conditional: bool = False

    @cached_property
    def closure(self) -> list[Tensor]:
        """The tensors from outside that the body reads."""
        own = {*self.parameters, *(tensor for op in self.body for tensor in op.writes)}
        used = [*(x for op in self.body for x in op.reads), *(y.tensor for y in self.results)]
        return [tensor for tensor in dict.fromkeys(used) if tensor not in own]

    @property
    def reads(self) -> list[Tensor]:
        return [*super().reads, *self.closure]

    def renamed(self, names: Mapping[Tensor, Tensor]) -> Self:
        return replace(
            super().renamed(names),
            parameters=tuple(names.get(tensor, tensor) for tensor in self.parameters),
            body=tuple(op.renamed(names) for op in self.body),
            results=tuple(y.renamed(names) for y in self.results),
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Softmax(Op):
    """gemmlowp's fixed-point softmax of each row of an int8 [rows, length], with scale 1/256.

    ``exps[d]`` is the exponential, in Q0.31, of an element ``d`` steps below its row's maximum; it
    is 0 for the elements that the reference leaves out. ``factor`` multiplies the reciprocal of
    the row's sum by ``factor / 2**31``, for another output scale: ``None`` is exactly 1.
    """

    exps: Array
    factor: int | None = None
    zero: int = -128


@dataclass(frozen=True, eq=False, kw_only=True)
class Collective(Op):
    """Works on a vector across the chips of a pod, which has ``parts[k]`` elements for chip ``k``.

    If it ``reduces``, each chip gives a whole vector, and they are summed; otherwise each gives
    its part. If it ``gathers``, each chip gets the whole result, and otherwise its part. A tensor
    for a part has the size of the largest. Both operands are whole tensors, and a sum's elements
    have 32 bits. With ``groups``, each group works alone, and ``k`` counts its members. A group
    must be the whole torus or one of its rings.
    """

    parts: tuple[int, ...]
    reduces: bool
    gathers: bool
    groups: Groups = ()


@dataclass(frozen=True, eq=False, kw_only=True)
class Exchange(Op):
    """Moves rows between any chips of a pod. Both operands are whole tensors [rows, length].

    A move is (chip, row of its input, chip, row of its output). A row that no move fills holds
    anything.
    """

    moves: tuple[tuple[int, int, int, int], ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class ChipIndex(Op):
    """The int32 number of the chip in its pod. It is no constant, so all chips share one graph."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Composite(Op):
    """Marks a whole layer of a quantised model, since exactness is defined for whole layers.

    The output is a copy of the first input, which is the layer's result as float operators compute
    it. The other inputs are the layer's operands. One pass replaces the layers that have an integer
    form, and drops every mark.
    """

    name: str
    attributes: Mapping[str, Any] = field(default_factory=dict)
