"""What a placement ranks by: arithmetic over predicted rates and item attributes.

The text is parsed and never run. Anything but numbers, names, + − × / and brackets is refused.
"""

import ast
import operator
import sys
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

# Each step implies those before it.
STEPS = ("click", "cart", "purchase")
LONGEST = 200
_SIGNS = str.maketrans("×·÷−", "**/-")
_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
Formula = Callable[[Mapping[str, Any]], Any]


class Objective:
    """`value` takes a number or an array for each name. Bad text raises ValueError."""

    def __init__(self, text: str) -> None:
        if len(text) > LONGEST:
            raise ValueError(f"an objective has at most {LONGEST} characters")
        self._names: list[str] = []
        try:
            self.value = self._formula(ast.parse(text.translate(_SIGNS).strip(), mode="eval").body)
        except SyntaxError:
            raise ValueError(
                f"the objective {text!r} is no formula such as click + 5 * purchase * margin"
            ) from None
        # How many of STEPS have to be predicted.
        self.steps = max((STEPS.index(one) + 1 for one in self._names if one in STEPS), default=0)
        self.attributes = sorted(set(self._names) - set(STEPS))
        if not self.steps:
            raise ValueError(f"the objective {text!r} uses none of the rates {', '.join(STEPS)}")

    def _formula(self, node: ast.AST) -> Formula:
        match node:
            case ast.Name(name):
                self._names.append(name)
                return operator.itemgetter(name)
            case ast.Constant(int() | float() as number) if number <= sys.float_info.max:
                return lambda _: float(number)
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                change, inner = _OPERATORS[type(sign)], self._formula(operand)
                return lambda values: change(inner(values))
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                known = len(self._names)
                second = self._formula(right)
                if isinstance(sign, ast.Div) and len(self._names) == known and not second({}):
                    raise ValueError("the objective divides by zero")
                join, first = _OPERATORS[type(sign)], self._formula(left)
                return lambda values: join(first(values), second(values))
        raise ValueError(
            f"an objective takes numbers, names, + - * / and brackets, not {ast.unparse(node)!r}"
        )


objective_of = lru_cache(maxsize=256)(Objective)
