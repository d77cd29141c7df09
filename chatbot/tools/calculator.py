"""Arithmetic for the model. Every value along the way is a number of bounded size, so no input is slow."""

import ast
import math
import operator
import re
import statistics
import unicodedata
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import simpleeval

MAX_LENGTH = 1000
MAX_DIGITS = 1000
LARGEST = 10**MAX_DIGITS
TOO_LARGE = f"A number is too large: whole numbers may have {MAX_DIGITS} digits and decimals may reach 1e308."
HOW_TO_WRITE = (
    "Write one expression of numbers, + - * / // % ^, comparisons, round brackets and calls such as "
    "max(1, 2), with no units, lists or thousands separators."
)

SIGNS = str.maketrans({"^": "**", "×": "*", "·": "*", "÷": "/", "−": "-", "π": "pi", "\n": " "})


def power(base: float, exponent: float) -> float:
    if abs(base) > 1 and exponent > (MAX_DIGITS + 1) / math.log10(abs(base)):
        raise OverflowError
    return base**exponent


def factorial(n: int) -> int:
    return perm(n, n)


def perm(n: int, k: int) -> int:
    # The result is at least k!, which for a large k has more than k digits.
    if MAX_DIGITS < k <= n or (0 < k <= n and k * math.log10(n) > 2 * MAX_DIGITS):
        raise OverflowError
    return math.perm(n, k)


def comb(n: int, k: int) -> int:
    fewer = min(k, n - k)
    # The result is at least (n / fewer) ** fewer.
    if fewer > 0 and fewer * (math.log10(n) - math.log10(fewer)) > MAX_DIGITS:
        raise OverflowError
    return math.comb(n, k)


def rounded(number: float, digits: int = 0) -> float:
    """Halves go away from zero, as on paper; Python's own round(2.5) is 2."""
    if abs(digits) > MAX_DIGITS:
        raise OverflowError
    scale = Fraction(10) ** operator.index(digits)
    size = math.floor(abs(Fraction(str(number))) * scale + Fraction(1, 2)) / scale
    result = size if number >= 0 else -size
    return int(result) if result.denominator == 1 else float(result)


OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: power,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
FROM_MATH = (
    "sqrt cbrt exp log log2 log10 sin cos tan asin acos atan atan2 sinh cosh tanh "
    "degrees radians floor ceil trunc hypot gcd lcm"
)
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(math, name) for name in FROM_MATH.split()},
    "ln": math.log,
    "abs": abs,
    "pow": power,
    "round": rounded,
    "factorial": factorial,
    "perm": perm,
    "comb": comb,
    "min": lambda *values: min(values),
    "max": lambda *values: max(values),
    "sum": lambda *values: sum(values),
    "mean": lambda *values: statistics.mean(values),
    "median": lambda *values: statistics.median(values),
}
CONSTANTS = {"pi": math.pi, "e": math.e, "tau": math.tau}


def checked(handler: Callable[[ast.AST], Any]) -> Callable[[ast.AST], float]:
    def evaluate(node: ast.AST) -> float:
        value = handler(node)
        if not isinstance(value, int | float):
            raise ValueError("every value must be a real number")
        if not abs(value) < LARGEST:
            raise OverflowError
        return value

    return evaluate


def evaluate(source: str) -> float:
    evaluator = simpleeval.SimpleEval(OPERATORS, FUNCTIONS, CONSTANTS)
    allowed = (ast.Constant, ast.Name, ast.UnaryOp, ast.BinOp, ast.Compare, ast.Call)
    evaluator.nodes = {kind: checked(evaluator.nodes[kind]) for kind in allowed}
    return evaluator.eval(source, ast.parse(source, mode="eval").body)


def calculate(expression: str) -> str:
    """The value of `expression`. A ValueError says why there is none, in words meant for the model."""
    if len(expression) > MAX_LENGTH:
        raise ValueError(f"The expression is longer than {MAX_LENGTH} characters.")
    # Before NFKC, which would turn 5² into 52.
    source = re.sub("[⁰¹²³⁴⁵⁶⁷⁸⁹⁻]+", r"^\g<0>", expression)
    source = unicodedata.normalize("NFKC", source).translate(SIGNS).lower()
    source = re.sub(r"\bmath\.", "", source).strip().removesuffix("=")
    try:
        value = evaluate(source)
    except ZeroDivisionError:
        raise ValueError("Division by zero is undefined.") from None
    except OverflowError:
        raise ValueError(TOO_LARGE) from None
    except (RecursionError, MemoryError):  # the parser reports depth as MemoryError
        raise ValueError("The expression is nested too deeply.") from None
    except simpleeval.FunctionNotDefined as error:
        raise ValueError(f"There is no function {error.func_name}. Use {', '.join(FUNCTIONS)}.") from None
    except simpleeval.NameNotDefined as error:
        raise ValueError(f"There is no constant {error.name}. Use {', '.join(CONSTANTS)}.") from None
    except (SyntaxError, simpleeval.InvalidExpression):
        raise ValueError(HOW_TO_WRITE) from None
    except (TypeError, ValueError) as error:
        raise ValueError(f"The expression cannot be worked out: {error}.") from None
    # Fifteen digits hide binary rounding: 0.1 + 0.2 is 0.3.
    return f"{value + 0.0:.15g}" if isinstance(value, float) else str(value)
