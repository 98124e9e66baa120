import random

import pytest

from specs import parse
from specs.errors import UsageError
from specs.stl.parser import parse_term
from specs.stl.terms import Number, Operation, Signal


@pytest.mark.parametrize(
    ("text", "canonical_text"),
    [
        ("G[0,5] F[1:2] (x > 0)", "always[0,5] eventually[1,2] x > 0"),
        ("alw_[0, 5] (ev_[1,2] (x[t] > 0))", "always[0,5] eventually[1,2] x > 0"),
        ("□[0,5] ◇_[1,2] (x(t) > 0)", "always[0,5] eventually[1,2] x > 0"),
        ("[]_[0,5] <>_[1,2] x > 0", "always[0,5] eventually[1,2] x > 0"),
        ("G(F(x>0))", "always eventually x > 0"),
        ("G F !p", "always eventually not p"),
        ("G [0,5] -x < 3", "always[0,5] (-x < 3)"),
        ("G[0,inf] X p", "always next p"),
        ("a && !b || c => d", "((a and (not b)) or c) implies d"),
        ("¬a ∧ x ≤ 1 ∨ y ≠ 2 → z = −3", "not a and x <= 1 or y != 2 -> z == -3"),
        ("a -> b -> c", "a -> (b -> c)"),
        ("a <-> b", "(a -> b) and (b -> a)"),
        ("always a -> b", "(always a) -> b"),
        ("x<-1", "x < (-1)"),
        ("a U[1,2] b and c", "(a until_[1,2] b) and c"),
        ("ALWAYS (a AND NOT b)", "always (a and not b)"),
        ("G (F > G)", 'always ("F" > "G")'),
        ("G[0,1] F - 1 > 0", 'always[0,1] ("F" - 1 > 0)'),
        ("F U G", '"F" until "G"'),
        ("G U > 3", 'always ("U" > 3)'),
        ("F and G[t] != X", '"F" and "G" != "X"'),
        ("F[1,2] > G[3]", '"F[1,2]" > "G[3]"'),
        ("Fx > G_1 or G.a < F2", '"Fx" > "G_1" or "G.a" < "F2"'),
        ("sin(t) < x(t) and ev > prev", 'sin("t") < x and "ev" > "prev"'),
        ("notch > order and event", '"notch" > "order" and "event"'),
        ("der(bus.v[2].x) < μ", "\"der(bus.v[2].x)\" < 'μ'"),
    ],
)
def test_alternative_notations_parse_to_the_same_formula(text, canonical_text):
    assert parse(text) == parse(canonical_text)


@pytest.mark.parametrize("name", ["a b", 'say "x"', "'q'", "and", "true", "not[1]", "a[1,2]", "G"])
def test_signal_name_round_trips(name):
    assert parse_term(str(Signal(name))) == Signal(name)


def test_parse_term_returns_the_syntax_tree():
    product = Operation("*", (Number(-0.5), Signal("v")))
    assert parse_term("-0.5 * v + der(u)") == Operation("+", (product, Signal("der(u)")))


def test_definitions_expand_to_numbers_terms_and_formulas():
    definitions = {"T": 5, "gap": "a - b", "rise": "gap * 2 > T"}
    assert parse("always[0,2*T] rise", definitions) == parse("always[0,10] (a - b) * 2 > 5")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "column 1: expected a number"),
        ("always[0,5] (x > )", "column 18, at '\\)': expected a number"),
        ("always[0,5] (x > 1", "column 19: expected '\\)'"),
        ("x > 1)", "column 6.*unmatched"),
        ("x > 1 and\n  y ? 2", "line 2, column 5"),
        ("always[5,1] x", "column 7.*ends before it starts"),
        ("always[-1,1] x", "column 8.*negative"),
        ("always[0,5s] x", "column 11.*without units"),
        ("always[0,T] x", "column 10.*Define T"),
        ("always[0,1/0] x", "not finite"),
        ("always (x + 1)", "column 9.*expected a condition"),
        ("(x > 1) + 2 > 0", "column 2.*expected a number, got a condition"),
        ("alwys(x > 1)", "Did you mean 'always'"),
        ("alwys[0,5] (x > 1)", "Did you mean 'always'"),
        ("sqr(x) > 1", "Did you mean 'sqrt'"),
        ("abs(x, y) > 1", "one number"),
        ('"x > 1', "unterminated"),
        ("loop", "definition loop, column 5.*itself"),
        ("always bad", "definition bad, column 4"),
        ("not " * 5000 + "x", "nested more than"),
        ("d40", "more than 5000 operators"),
        ("rise(" * 40 + "x" + ")" * 40, "more than 5000 operators"),
        ("x" * 10**6, "longer than"),
    ],
    ids=lambda value: value[:24],
)
def test_error_message_names_column_and_cause(text, message):
    definitions = {"loop": "not loop", "bad": "x >", "d0": "x"}
    definitions |= {f"d{n + 1}": f"d{n} and d{n}" for n in range(40)}
    with pytest.raises(UsageError, match=message) as error:
        parse(text, definitions)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("text", ["always " * 97 + "x > 0", "x" + " + x" * 97 + " > 0"])
def test_formula_at_the_depth_limit_is_evaluated(text):
    formula = parse(text)
    assert formula.list_conjuncts() == [parse(str(formula))]
    assert formula.robustness({"time": [0], "x": [1]}) > 0


def test_random_text_round_trips_or_raises_usage_error():
    tokens = (
        "always G F U until not and or -> <-> ( ) ( ) [0,1] [ ] , : x x y 1 0 1e999 . - + * / ^"
    )
    tokens += " < <= == abs( min( der( rise( settles( true inf \" ' \\ \0 ◇ next x[t] ٣ ²"
    rng, parsed_count = random.Random(0), 0
    for _ in range(6000):
        text = rng.choice(["", " "]).join(rng.choices(tokens.split(), k=rng.randint(1, 6)))
        try:
            formula = parse(text)
        except UsageError:
            continue
        parsed_count += 1
        assert parse(str(formula)) == formula
    assert parsed_count > 50
