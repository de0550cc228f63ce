"""From text to a syntax tree. Python's parser reads it, and only listed forms are let through."""

import ast
import keyword
import math
import re
import warnings
from collections.abc import Mapping
from itertools import combinations, islice, pairwise

from synthwright.core.errors import format_suggestion
from synthwright.core.expression.functions import FUNCTIONS
from synthwright.core.expression.syntax import Call, Constant, Name, Node, walk_tree
from synthwright.core.expression.values import ExpressionError

MAX_LENGTH = 20_000
MAX_DEPTH = 150
MAX_CHAIN = 60

_OPERATORS: Mapping[type, str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"},
    **{ast.FloorDiv: "//", ast.Mod: "%", ast.Pow: "**", ast.And: "and", ast.Or: "or"},
    **{ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="},
}
_LITERALS = {"true": True, "false": False, "missing": None}
_SYNTAX = {"if", "else", "and", "or", "not", "in", "is", "True", "False"}
_RESERVED = {*_LITERALS, *_SYNTAX, "then", "blank"}
_NAME = r"[^\W\d]\w*(?:\.\w+)*"
_NUMBER = r"\.?\d(?:[eE][+-]|[\w.])*"
_TOKEN = re.compile(rf"""`[^`]+`|"[^"]*"|'[^']*'|{_NUMBER}|{_NAME}|[<>=!]=|<>|\*\*|//|\S""")
_PYTHON_OPERATORS = {"=": "==", "<>": "!=", "^": "**"}
_TOO_DEEP = "it is nested too deeply. Derive a part of it as a column first."
_FORMS = (
    "Use column names, numbers, quoted text, arithmetic, comparisons, `in`, `is missing`, "
    "`and`, `or`, `not`, `if ... then ...` and the listed functions."
)


def quote_name(name: str) -> str:
    """A column's name as an expression spells it."""
    is_plain = re.fullmatch(_NAME, name) and name not in _RESERVED and not keyword.iskeyword(name)
    return name if is_plain else f"`{name}`"


def parse_tree(text: str) -> Node:
    """The syntax tree of `text`. Raises `ExpressionError` for a form outside the language."""
    if len(text) > MAX_LENGTH:
        raise ExpressionError(f"an expression may have at most {MAX_LENGTH:,} characters.")
    if re.search(r"[\ud800-\udfff]", text):
        raise ExpressionError("it holds bytes that are not text. Write it in UTF-8.")
    tokens = _TOKEN.findall(text)
    if "then" not in tokens:
        return _parse_tokens(tokens)
    then = tokens.index("then")
    if tokens[0] != "if" or tokens.count("then") > 1:
        raise ExpressionError(
            "`then` belongs in `if CONDITION then CONDITION`, once in an expression."
        )
    return Call("implies", (_parse_tokens(tokens[1:then]), _parse_tokens(tokens[then + 1 :])))


def _parse_tokens(tokens: list[str]) -> Node:
    # Names and quoted text are set aside, so that Python's keywords and escapes do not apply.
    leaves: dict[str, Node] = {}
    source = []
    for token in tokens:
        leaf = _parse_leaf(token)
        if leaf is not None:
            leaves[f"_{len(leaves)}"] = leaf
        source.append(
            _PYTHON_OPERATORS.get(token, token) if leaf is None else f"_{len(leaves) - 1}"
        )
    try:
        if "#" in source:
            raise SyntaxError
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(" ".join(source), mode="eval")
    except SyntaxError, ValueError, RecursionError, MemoryError:
        raise ExpressionError(
            "this is not a complete expression. Check its brackets and quotes, and put `backticks` "
            "around a column name with spaces or signs."
        ) from None
    node = _Converter(leaves).convert_node(tree.body, 0)
    # A chain repeats its terms, so chains within chains unfold beyond any measure.
    if next(islice(walk_tree(node), MAX_LENGTH, None), None) is not None:
        raise ExpressionError(_TOO_DEEP)
    return node


def _parse_leaf(token: str) -> Node | None:
    if len(token) > 1 and token[0] in "`\"'":
        return Name(token[1:-1]) if token[0] == "`" else Constant(token[1:-1])
    if token in _LITERALS:
        return Constant(_LITERALS[token])
    return Name(token) if token not in _SYNTAX and re.fullmatch(_NAME, token) else None


class _Converter:
    def __init__(self, leaves: Mapping[str, Node]) -> None:
        self._leaves = leaves

    def convert_node(self, node: ast.expr, depth: int) -> Node:
        if depth > MAX_DEPTH:
            raise ExpressionError(_TOO_DEEP)

        def build_call(operator: str, *operands: ast.expr) -> Call:
            return Call(
                operator, tuple(self.convert_node(operand, depth + 1) for operand in operands)
            )

        match node:
            case ast.Name(id=placeholder) if placeholder in self._leaves:
                return self._leaves[placeholder]
            case ast.Constant(value=bool() as truth):
                return Constant(truth)
            case ast.Constant(value=int() | float() as number) if abs(number) < 1e300:
                return Constant(float(number))
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return build_call("not", operand)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return _negate_node(self.convert_node(operand, depth + 1))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return build_call(_OPERATORS[type(op)], left, right)
            case ast.BinOp(op=ast.BitAnd() | ast.BitOr()):
                raise ExpressionError("write `and` and `or` in place of & and |.")
            case ast.BoolOp(op=op, values=values):
                return build_call(_OPERATORS[type(op)], *values)
            case ast.IfExp(test=test, body=body, orelse=orelse):
                return build_call("if", test, body, orelse)
            case ast.Compare():
                return self._convert_comparison(node, depth + 1)
            case ast.Call(func=ast.Name(id=name), args=[ast.Name(id=argument)], keywords=[]) if (
                aggregate := _parse_aggregate(self._leaves.get(name), self._leaves.get(argument))
            ):
                return aggregate
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
                function = _resolve_function(self._leaves.get(name), len(arguments))
                return _check_literal_argument(build_call(function, *arguments))
        raise ExpressionError(f"it uses a form that the language does not have. {_FORMS}")

    def _convert_comparison(self, node: ast.Compare, depth: int) -> Node:
        first = self.convert_node(node.left, depth + 1)
        match node.ops, node.comparators:
            case [ast.In() | ast.NotIn()], [ast.List(elts=items) | ast.Tuple(elts=items)]:
                members = [self.convert_node(item, depth) for item in items]
                if not all(isinstance(m, Constant) and m.value is not None for m in members):
                    raise ExpressionError("the list after `in` holds only numbers and quoted text.")
                test = Call("in", (first, *members))
            case [ast.Is() | ast.IsNot()], [word]:
                if (state := self.convert_node(word, depth)) not in (Constant(None), Name("blank")):
                    raise ExpressionError(
                        "`is` goes with `missing` or `blank`. Compare values with ==."
                    )
                test = Call("is_blank" if isinstance(state, Name) else "is_missing", (first,))
            case ops, others if all(type(op) in _OPERATORS for op in ops):
                terms = [first, *(self.convert_node(other, depth) for other in others)]
                return _expand_chain([_OPERATORS[type(op)] for op in ops], terms)
            case _:
                raise ExpressionError(
                    "`in` takes a list in square brackets, and cannot be chained."
                )
        return Call("not", (test,)) if isinstance(node.ops[0], ast.NotIn | ast.IsNot) else test


def _expand_chain(operators: list[str], terms: list[Node]) -> Node:
    if Constant(None) in terms:
        raise ExpressionError(
            "nothing equals a missing value. Write `is missing` or `is not missing`."
        )
    if len(terms) > MAX_CHAIN:
        raise ExpressionError(
            f"a chain may have at most {MAX_CHAIN} terms. Join shorter ones with `and`."
        )
    pairs = [Call(op, pair) for op, pair in zip(operators, pairwise(terms), strict=True)]
    if set(operators) <= {"<", "<="} or set(operators) <= {">", ">="}:
        # The ends of `a < b < c` stay in order when `b` is blank.
        pairs += [
            Call(min(operators[low:high], key=len), (terms[low], terms[high]))
            for low, high in combinations(range(len(terms)), 2)
            if high - low > 1 and not all(isinstance(terms[i], Constant) for i in (low, high))
        ]
    return pairs[0] if len(pairs) == 1 else Call("and", tuple(pairs))


def _negate_node(node: Node) -> Node:
    if isinstance(node, Constant) and isinstance(node.value, float):
        return Constant(-node.value)
    return Call("-", (Constant(0.0), node))


def _parse_aggregate(function: Node | None, argument: Node | None) -> Name | None:
    """An aggregate over a child table, such as `count(tests)` or `sum(items.price)`, as a name."""
    match function, argument:
        case Name("count" | "sum" | "mean" | "min" | "max" as name), Name(operand) if (
            name == "count" or "." in operand
        ):
            return Name(f"{name}({operand})")
    return None


def _resolve_function(leaf: Node | None, argument_count: int) -> str:
    name = leaf.name if isinstance(leaf, Name) else ""
    if name not in FUNCTIONS:
        raise ExpressionError(f"there is no function {name!r}.{format_suggestion(name, FUNCTIONS)}")
    min_count, max_count = FUNCTIONS[name].min_arguments, FUNCTIONS[name].max_arguments
    if not min_count <= argument_count <= max_count:
        count = (
            f"{min_count} or more"
            if math.isinf(max_count)
            else " or ".join(map(str, {min_count, max_count}))
        )
        raise ExpressionError(f"{name}() takes {count} argument(s).")
    return name


def _check_literal_argument(build_call: Call) -> Call:
    counts = FUNCTIONS[build_call.operator].counts
    match build_call.operands:
        case (_, Constant(float() as count)) if counts and count in counts:
            pass
        case (_, _) if counts:
            raise ExpressionError(
                f"the second argument of {build_call.operator}() must be a whole number from "
                f"{counts[0]} to {counts[-1]}, written out."
            )
    return build_call
