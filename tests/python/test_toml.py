"""The TOML reader against Python's tomllib."""

import json
import tomllib

import pytest
from support.store_driver import Store

VALID = [
    "",
    "# only a comment",
    "[sampling]\r\ntemperature = 0.7\r\ntop_k = 20\r\nstop = ['a', \"b\"]\r\n",
    "whole = 1.0\nbig = 1e22\nsmall = 5e-324\nthird = 0.3333333333333333\nzero = -0.0",
    "max = 9223372036854775807\nmin = -9223372036854775808\nodd = 9007199254740993",
    "hex = 0xdead_beef\noctal = 0o17\nbinary = 0b101\nplus = +1_000",
    r'text = "é \u00e9 \U0001F600 \u0000 \u001f \u007f \u0085 \u2028 \" \\ \t \b"',
    "literal = 'C:\\new'\nlines = '''\none\n\ttwo'''\nfolded = \"\"\"a \\\n   b\"\"\"",
    '"a.b" = 1\n"" = 2\n"é\\n\\"" = 3\na.b.c = true',
    "inline = {x = 1, y = {z = []}}\nmixed = [1, 2.0, 'x', [false], {}]",
    "[[item]]\nn = 1\n[[item]]\nn = 2\n[item.sub]\nm = 3",
    "day = 1979-05-27\ntime = 07:32:00\nlocal = 1979-05-27T07:32:00",
    "a = " + "[" * 200 + "]" * 200,
]
INVALID = [
    "a = 1\na = 2",
    "a = 1\n[t]\n[t]",
    "\n\na = 01",
    "a = 'open",
    "a = 1\nb =\n",
    "a = 1 b = 2",
    "a = {x = 1,}",
    'a = "\\q"',
    'a = "\\ud800"',
    "a = 1\nb = True",
    "a = 1\nb = \0",
]


@pytest.fixture
def store(build, tmp_path):
    return Store(build, tmp_path)


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "in.toml").write_bytes(text.encode(errors="surrogateescape"))
        return tmp_path / "in.toml"

    return save


def canonical(value):
    """Text, because in Python 1 == 1.0 == True."""
    return json.dumps(value, sort_keys=True, default=lambda moment: moment.isoformat())


@pytest.mark.parametrize("text", VALID, ids=range(len(VALID)))
def test_values_equal_tomllib(store, saved, text):
    actual = json.loads(store.output("toml", saved(text)))
    assert canonical(actual) == canonical(tomllib.loads(text))


@pytest.mark.parametrize("text", INVALID)
def test_errors_give_the_line(store, saved, text):
    with pytest.raises(tomllib.TOMLDecodeError):
        tomllib.loads(text)
    assert f"line {len(text.splitlines())}:" in store.error("toml", saved(text))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a = [inf]", "finite"),
        ("a = nan", "finite"),
        ("a = 9223372036854775808", "line 1"),
        ("a = '\udcff'", "line 1"),
        ("a = " + "[" * 100_000, "nested"),
        ("a = " + "{a = " * 100_000, "nested"),
        ("a." * 4000 + "a = 1", "nested"),
        ("[" + "a." * 1_000_000 + "a]", "limit"),
    ],
    ids=lambda value: ascii(value[:12]),
)
def test_limits(store, saved, text, words):
    assert words in store.error("toml", saved(text))
