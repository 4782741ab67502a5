"""Pointwise functions as data, which NumPy, the CPU, CUDA and ONNX all read.

A formula is ordinary Python on `Term`s. `Expression.of` flattens terms into a list of instructions.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lamella.core.dtypes import BOOL, Buffer, DType, common_float, common_type


class Instruction(NamedTuple):
    """One step. Its arguments have one type, but for a `cast` and the condition of a `where`."""

    #: A key of `MEANINGS`, or "operand", "constant", "cast" or "polynomial".
    code: str
    dtype: DType
    #: The positions of earlier instructions.
    args: tuple[int, ...] = ()
    #: An operand's slot, a constant's value, or coefficients with the highest power first.
    numbers: tuple[Any, ...] = ()


def sigmoid(x: Buffer) -> Buffer:
    decay = np.exp(-np.abs(x))  # Never overflows.
    result: Buffer = np.where(x >= 0, 1, decay) / (1 + decay)
    return result


_ARITHMETIC = (
    *("add", "subtract", "multiply", "negative", "absolute", "minimum", "maximum"),
    *("floor_divide", "remainder"),
)
_REAL = (
    *("divide", "sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "floor"),
    *("power", "copysign", "arctan2"),
)
_COMPARISONS = ("less", "less_equal", "equal", "not_equal")
_LOGIC = ("logical_and", "logical_or", "logical_not")

MEANINGS: dict[str, Callable[..., Any]] = {
    code: getattr(np, code) for code in (*_ARITHMETIC, *_REAL, *_COMPARISONS, *_LOGIC, "where")
} | {"logistic": sigmoid}


def _computed(code: str, dtype: DType, numbers: tuple[Any, ...], *args: Any) -> Any:
    if code == "constant":
        return dtype.type(numbers[0])
    if code == "cast":
        return args[0].astype(dtype)
    if code == "polynomial":
        total = args[0] * numbers[0] + numbers[1]
        for coefficient in numbers[2:]:
            total *= args[0]
            total += coefficient
        return total
    return MEANINGS[code](*args)


def _typed(value: "Term | float", dtype: DType) -> "Term":
    return value.astype(dtype) if isinstance(value, Term) else constant(value, dtype)


def _types(values: Iterable["Term | float"]) -> list[DType]:
    """As in NumPy, a Python number takes the others' type, if that is of its kind."""
    return [
        value.dtype if isinstance(value, Term) else common_float()
        for value in values
        if isinstance(value, Term | float)
    ]


def applied(code: str, *values: "Term | float") -> "Term":
    """One of `MEANINGS`, on values that are first brought to one type."""
    if code == "where":
        if all(isinstance(value, Term) and value.dtype == BOOL for value in values[1:]):
            condition = _typed(values[0], BOOL)
            return (condition & values[1]) | (~condition & values[2])
        dtype = common_type(*_types(values[1:]))
        choices = [_typed(value, dtype) for value in values[1:]]
        return _folded(code, dtype, (_typed(values[0], BOOL), *choices))
    types = _types(values)
    if code in _LOGIC:
        dtype = BOOL
    elif code in _COMPARISONS:
        dtype = np.result_type(*types)  # Wide enough to tell large integers apart.
        dtype = common_float() if dtype == BOOL else dtype
    else:
        dtype = common_type(*types) if code in _ARITHMETIC else common_float(*types)
    args = tuple(_typed(value, dtype) for value in values)
    return _folded(code, BOOL if code in _COMPARISONS else dtype, args)


def _folded(code: str, dtype: DType, args: tuple["Term", ...]) -> "Term":
    """A new term, unless a simpler one has the very same value."""
    if all(arg.code == "constant" for arg in args):
        with np.errstate(all="ignore"):
            values = [arg.dtype.type(arg.numbers[0]) for arg in args]
            return constant(_computed(code, dtype, (), *values).item(), dtype)
    if code == "multiply":
        for factor, other in (args, args[::-1]):
            if factor.code == "constant" and factor.numbers[0] == 1:
                return other
    if code == "negative" and args[0].code == code:
        return args[0].args[0]
    return Term(code, dtype, args)


def _function(code: str) -> Callable[..., "Term"]:
    return lambda *values: applied(code, *values)


def _flipped(code: str) -> Callable[..., "Term"]:
    return lambda *values: applied(code, *values[::-1])


class Term:
    """A value in a formula. Operators follow NumPy, and Python numbers become constants.

    Beside the codes of instructions there is "defined": the value of its first argument, as a
    function of the others whose derivative is given by `rule`.
    """

    __slots__ = ("args", "code", "dtype", "numbers", "rule")
    __array_ufunc__ = None

    def __init__(
        self,
        code: str,
        dtype: DType,
        args: tuple["Term", ...] = (),
        numbers: tuple[Any, ...] = (),
        rule: Callable[..., "Term | None"] | None = None,
    ) -> None:
        self.code, self.dtype, self.args, self.numbers, self.rule = code, dtype, args, numbers, rule

    def astype(self, dtype: DType) -> "Term":
        return self if dtype == self.dtype else _folded("cast", dtype, (self,))

    def __bool__(self) -> bool:
        raise TypeError("a term has no value yet; choose with `where`")

    __add__, __radd__ = _function("add"), _flipped("add")
    __sub__, __rsub__ = _function("subtract"), _flipped("subtract")
    __mul__, __rmul__ = _function("multiply"), _flipped("multiply")
    __truediv__, __rtruediv__ = _function("divide"), _flipped("divide")
    __floordiv__, __mod__ = _function("floor_divide"), _function("remainder")
    __pow__, __neg__, __abs__ = _function("power"), _function("negative"), _function("absolute")
    __lt__, __gt__ = _function("less"), _flipped("less")
    __le__, __ge__ = _function("less_equal"), _flipped("less_equal")
    __eq__, __ne__ = _function("equal"), _function("not_equal")  # type: ignore[assignment]
    __and__, __or__ = _function("logical_and"), _function("logical_or")
    __invert__ = _function("logical_not")
    __hash__ = object.__hash__


sqrt, exp, expm1 = _function("sqrt"), _function("exp"), _function("expm1")
log, log1p, logistic = _function("log"), _function("log1p"), _function("logistic")
sin, cos, tanh = _function("sin"), _function("cos"), _function("tanh")
floor, copysign, arctan2 = _function("floor"), _function("copysign"), _function("arctan2")
minimum, maximum, where = _function("minimum"), _function("maximum"), _function("where")


def operand(slot: int, dtype: DType) -> Term:
    return Term("operand", dtype, numbers=(slot,))


def operands(dtypes: Iterable[DType]) -> list[Term]:
    return [operand(slot, dtype) for slot, dtype in enumerate(dtypes)]


def constant(value: float, dtype: DType) -> Term:
    with np.errstate(over="ignore"):
        return Term("constant", dtype, numbers=(dtype.type(value).item(),))


def polynomial(x: Term, coefficients: Sequence[float]) -> Term:
    """By Horner's rule. The coefficients come highest power first."""
    dtype = common_float(x.dtype)
    if len(coefficients) == 1:
        return constant(coefficients[0], dtype)
    rounded = tuple(np.array(coefficients, dtype).tolist())
    return Term("polynomial", dtype, (x.astype(dtype),), rounded)


def clip(x: Term, low: float, high: float) -> Term:
    return minimum(maximum(x, low), high)


def in_order(roots: Iterable[Term], sources: Callable[[Term], Sequence[Term]]) -> list[Term]:
    """The terms that `roots` come from, each once and after its own `sources`."""
    order, seen = [], set()
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        term, ready = pending.pop()
        if ready:
            order.append(term)
        elif term not in seen:
            seen.add(term)
            pending += [(term, True), *((source, False) for source in reversed(sources(term)))]
    return order


def _values_read(term: Term) -> Sequence[Term]:
    return term.args[:1] if term.code == "defined" else term.args


class Expression:
    """Instructions in the order of their use, of which no two are equal."""

    __slots__ = ("_dying", "_text", "instructions", "operands", "outputs")

    def __init__(
        self,
        instructions: tuple[Instruction, ...],
        outputs: tuple[int, ...],
        operands: tuple[DType, ...],
    ) -> None:
        self.instructions, self.outputs, self.operands = instructions, outputs, operands
        # For each instruction, the values that nothing needs after it.
        last_uses = {arg: n for n, step in enumerate(instructions) for arg in step.args}
        self._dying = [
            [arg for arg in step.args if last_uses[arg] == n and arg not in outputs]
            for n, step in enumerate(instructions)
        ]
        # Compared as text, in which NaN equals itself and the two zeros differ.
        lines = [f"%{n} = {_printed(step)}" for n, step in enumerate(instructions)]
        results = ", ".join(f"%{position}" for position in outputs)
        self._text = "\n".join([f"({', '.join(map(str, operands))}) -> {results}", *lines])

    @classmethod
    def of(cls, outputs: Sequence[Term], operands: Iterable[DType]) -> "Expression":
        instructions: list[Instruction] = []
        positions: dict[Term, int] = {}
        known: dict[tuple[Any, ...], int] = {}
        for term in in_order(outputs, _values_read):
            args = tuple(positions[arg] for arg in _values_read(term))
            if term.code == "defined":
                positions[term] = args[0]
                continue
            key = (term.code, term.dtype, args, repr(term.numbers))
            if key not in known:
                known[key] = len(instructions)
                instructions.append(Instruction(term.code, term.dtype, args, term.numbers))
            positions[term] = known[key]
        return cls(tuple(instructions), tuple(positions[term] for term in outputs), tuple(operands))

    @property
    def dtypes(self) -> tuple[DType, ...]:
        """Those of the outputs."""
        return tuple(self.instructions[position].dtype for position in self.outputs)

    def on(self, *terms: Term) -> list[Term]:
        """Its outputs, with these terms in the place of its operands."""
        made: list[Term] = []
        for code, dtype, args, numbers in self.instructions:
            if code == "operand":
                made.append(terms[numbers[0]].astype(dtype))
            else:
                made.append(Term(code, dtype, tuple(made[arg] for arg in args), numbers))
        return [made[position] for position in self.outputs]

    def evaluate(self, *inputs: Buffer) -> list[Any]:
        """Its meaning in NumPy. An output has the shape of those inputs that it depends on."""
        values: list[Any] = []
        for (code, dtype, args, numbers), dying in zip(self.instructions, self._dying, strict=True):
            if code == "operand":
                values.append(inputs[numbers[0]])
            else:
                values.append(_computed(code, dtype, numbers, *[values[arg] for arg in args]))
            for arg in dying:
                values[arg] = None
        return [values[position] for position in self.outputs]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expression) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"Expression({self._text!r})"


def _printed(step: Instruction) -> str:
    parts = [*(f"%{arg}" for arg in step.args), *map(repr, step.numbers)]
    return f"{step.dtype} {step.code}({', '.join(parts)})"
