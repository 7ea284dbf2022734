import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cacheprobe.probe.hashing import stable_hash, stable_json
from tests.probe import node

# The hashes that schema v2 is defined by.
KNOWN = [
    (None, "74234e98afe7498f"),
    ({"b": [1, None, "x"], "a": None}, "e13795ff0b4633fb"),
    ({"é": "缓存 ✓\n", "z": 0.1, "n": 1e21, "f": 2.0, "s": 1.5e-7}, "6069eb5eaa20284c"),
]

TEXT = st.text() | st.sampled_from(["\ud800", "a\udfffb", "\uffff", "😀", "10", "9", "\u2028\x7f"])
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**80), 2**80)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.builds(
        lambda digits, power: float(f"{digits}e{power}"),
        st.integers(-999, 999),
        st.integers(-12, 24),
    )
    | TEXT,
    lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner),
    max_leaves=12,
)


def javascript_hashes(values):
    return node.run(
        """
        return input.map((customPrompt) =>
          new Host().restart().prompt({ messages: [] }, { customPrompt })[0].data.h.customPrompt);
        """,
        values,
    )


def test_known_hashes():
    values, hashes = map(list, zip(*KNOWN, strict=True))
    assert [stable_hash(value) for value in values] == hashes
    assert javascript_hashes(values) == hashes


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (1e-6, "0.000001"),
        (1e-7, "1e-7"),
        (1e20, "100000000000000000000"),
        (1e21, "1e+21"),
        (-0.0, "0"),
        (float("inf"), "null"),
        ({"\uffff": 1, "😀": True}, '{"😀":true,"\uffff":1}'),
    ],
)
def test_values_are_written_as_javascript_writes_them(value, text):
    assert stable_json(value) == text


def test_both_languages_agree_on_generated_values():
    values = []

    @settings(max_examples=1000, derandomize=True, database=None, deadline=None)
    @given(VALUES)
    def generate(value):
        values.append(value)

    generate()
    assert javascript_hashes(values) == [stable_hash(value) for value in values]
