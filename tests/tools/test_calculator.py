import math
import random

import pytest

from chatbot.tools.calculator import calculate


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("2 + 3 * 4", "14"),
        ("2 * 3 ^ 2 + 1", "19"),
        ("2^3^2", "512"),
        ("-2^2", "-4"),
        ("2^-2", "0.25"),
        ("（１２＋８）×３÷４＝", "15"),
        ("7 − 10", "-3"),
        ("5² + 10⁻¹", "25.1"),
        ("0.1 + 0.2", "0.3"),
        ("0 * -1.5", "0"),
        ("17 // 5 + 17 % 5", "5"),
        ("123456789 * 987654321", "121932631112635269"),
        ("2^100", "1267650600228229401496703205376"),
        ("10000000^2", "100000000000000"),
        ("1.0000001^10000000 > 2.7", "True"),
        ("SQRT(16) + math.log10(1000) + ln(e)", "8"),
        ("cos(π) + sin(radians(30))", "-0.5"),
        ("log(8, 2)", "3"),
        ("factorial(20)", "2432902008176640000"),
        ("comb(52, 5) + perm(5, 2)", "2598980"),
        ("comb(10^9, 10^9 - 1)", "1000000000"),
        ("round(2.5) + round(2.675, 2)", "5.68"),
        ("round(-1250, -2)", "-1300"),
        ("max(1, 7, 3) + mean(1, 2, 6) + sum(1, 2)", "13"),
        (" 1 +\n 2 ", "3"),
        ("9.11 > 9.9", "False"),
    ],
)
def test_known_answers(expression, value):
    assert calculate(expression) == value


@pytest.mark.parametrize(
    ("expression", "reason"),
    [
        ("9**9**9", "too large"),
        ("pow(9, 9^9)", "too large"),
        ("(10^999)^999", "too large"),
        ("10^999 * 10^999", "too large"),
        ("factorial(10^9)", "too large"),
        ("factorial(600)", "too large"),
        ("comb(10^9, 10^8)", "too large"),
        ("perm(10^900, 900)", "too large"),
        ("round(1, -10^9)", "too large"),
        ("1e308 * 10", "too large"),
        ("exp(1000)", "too large"),
        ("1+" * 600 + "1", "longer than 1000"),
        ("-" * 999 + "1", "nested too deeply"),
        ("1 / 0", "Division by zero"),
        ("sqrt(-1)", "cannot be worked out"),
        ("(-8)^0.5", "real number"),
        ("'a' * 10^9", "real number"),
        ("sqrt", "real number"),
        ("factorial(2.5)", "integer"),
        ("x + 1", "no constant x"),
        ("open(1)", "no function open. Use sqrt"),
        ("1 << 10^9", "Write one expression"),
        ("[1] * 10^9", "Write one expression"),
        ("(1).__class__", "Write one expression"),
        ("(1).bit_length()", "Write one expression"),
        ("1,000 + 1", "Write one expression"),
        ("1; 2", "Write one expression"),
        ("x = 2", "Write one expression"),
        ("", "Write one expression"),
    ],
    ids=lambda value: value[:24],
)
def test_a_refusal_gives_its_reason(expression, reason):
    with pytest.raises(ValueError, match=reason):
        calculate(expression)


def test_counting_is_refused_only_when_the_result_is_too_large():
    for n in (0, 1, 5, 449, 450, 1001, 3000, 4000):
        for k in (0, 1, 3, n // 10, n // 2, n, n + 1):
            for function in (math.comb, math.perm):
                expression = f"{function.__name__}({n}, {k})"
                if function(n, k) < 10**1000:
                    assert calculate(expression) == str(function(n, k))
                else:
                    with pytest.raises(ValueError, match="too large"):
                        calculate(expression)


@pytest.mark.filterwarnings("ignore:invalid decimal literal", "ignore::SyntaxWarning")
def test_any_input_gets_a_short_value_or_a_value_error():
    parts = ["9", "0", "999999", "1e308", ".5", "^", "*", "/", "-", "(", ")", ",", "'", "\0", "\ud800", "pi"]
    parts += ["factorial(", "comb(", "perm(", "round(", "median(", "max()", "9)", "9,9)"]
    rng = random.Random(1)
    values = []
    for _ in range(5000):
        try:
            values.append(calculate("".join(rng.choices(parts, k=rng.randint(1, 6)))))
        except ValueError as error:
            assert str(error).endswith(".")
    assert len(values) > 100
    assert max(map(len, values)) <= 1001
