"""The Jinja engine against Jinja2: chosen snippets, then seeded random templates."""

import os
import random
import struct
import unicodedata

import pytest
from support.templates import Failure, jinja2_render, met_render

SEED = int(os.environ.get("MET_TEST_SEED", "1"))

VARIABLES = {
    "n": 3,
    "m": -7,
    "f": 2.5,
    "yes": True,
    "null": None,
    "big": 2**70,
    "empty": "",
    "s": " Hello, wörld-2 ",
    "wide": "añ🙂\u00a0ΟΔΟΣ ß",
    "odd": "a'b\"c<&>\\\n\x00\x7f\u2028\r\n",
    "digits": " 1_0 ",
    "nums": [3, 1, 2, 1.0],
    "words": ["b", "A", "a", "é"],
    "d": {"z": "é<'", "a": 1, "items": [1, {"k": None}], "B": {}},
    "people": [{"name": "Bo", "age": 30}, {"name": "al", "age": 4, "pet": {"kind": "cat"}}],
}

EXPRESSIONS = r"""
1 + 2 * 3 - 4 / 8, m // 2, m % 4, 7.5 // -2, -7.5 % 2, n ** 3 ** 2, -n ** 2, 2 ** m, +yes
1e3, 1_000, 1.5E-7, 1e16, 1e15, 0.0001, 0.00001, -0.0, f * 1e308, big, 0.1 + 0.2
1 < n <= 3 != 4, 1 == 1.0 == yes, [1, 2] < [1, 3], (1,) == [1], 'a' < 'é', big == big
n and s, null or empty or 0, not n in nums, 4 not in nums, 'ö' in s, 'a' in d, 1 in missing
'a' if null else 'b' if n else 'c', ('x' if null) is undefined
'a' "b" '\n\t\x41\u00e9\U0001F642\101\\\'', "}}", {'a': {'b': 1}}
wide[2], wide[-1], wide[1:3], wide[::-1], wide[-3::2], wide[99] is defined, wide | length
nums[1:], nums[::-2], nums[-9:9], nums[9:0:-1], nums.0, people.1.pet.kind, range(9)[2::3] | list
d.items is callable, d['items'], d.get('a'), d.get('q'), d.get('q', 1), d.pop is defined
d.keys() | list, d.values() | list, d.items() | list, d | items | first, d | dictsort
odd, wide, "it's", (1,), (), {1: null}, [missing], namespace(a=1), dict(d, q=1), dict([(1, 2)])
s.split(), s.split(None, 1), s.rsplit('l', 2), s.split(sep='o', maxsplit=1), odd.splitlines(true)
s.strip(' H'), s.lstrip(), s.rstrip(' 2'), s.removeprefix(' H'), s.removesuffix('2 ')
s.partition('l'), s.rpartition('l'), s.rpartition('q'), s.find('r'), s.rfind('l'), s.count('l')
s.startswith((' ', 'x')), s.endswith('x'), s.index('l', 4), '-'.join(words), '12'.isdigit()
s.replace('l', 'LL', 2), wide.replace('', '.'), s | replace('l', 1), ' '.isspace(), 'é'.isalpha()
wide.upper(), wide.lower(), wide.title(), s | title, wide | capitalize, 'İ' | lower, 'ß'.title()
'{} {{}} {!r}'.format(1, s), '{1}{0}{a}'.format(1, 2, a=3), '{:*^9.3}|{:+06.1f}'.format(wide, f)
'%s %5d %-4s| %05.1f %% %r %x' % (s, m, 'é', f, odd, 255), '%(a)s' % d, '%s' | format(nums)
d | tojson, odd | tojson, wide | tojson(ensure_ascii=true), big | tojson, {1: 2, null: 3} | tojson
d | tojson(indent=2), d | tojson(indent='\t', sort_keys=true), d | tojson(separators=(',', ':'))
odd | indent, 'a\n\nb\n' | indent(2, true), 'a\n\nb' | indent('>', blank=true)
missing | default('x'), empty | d('x', true), null | default(1), missing | length, missing | list
digits | int, '1.9' | int, 'x' | int(5), f | int, '1e2' | float, null | float, m | abs
f | round, 2.675 | round(2), f | round(0, 'ceil'), n | round, 2.57 | round(1, 'floor')
words | sort, words | sort(true, true), people | sort(attribute='name'), words | unique | list
words | min, people | max(attribute='age'), nums | sum, people | sum('age', 1)
nums | reverse | list, s | reverse, d | reverse | first, nums | select | reverse
people | map(attribute='pet.kind', default='-') | join, words | map('replace', 'a', 'x') | list
people | selectattr('age', '>', 9) | list, people | rejectattr('pet') | join(',', 'name')
nums | select('odd') | list, nums | reject('in', [1]) | list, [0, 1] | select | first is defined
not ([] | select), words | first, words | last, [] | first, nums.index(2), nums.count(1)
n is divisibleby 3, yes is number, yes is integer, d is sequence, null is sameas none, s is lower
odd + s | safe, s | safe + odd, odd | safe ~ odd, odd | e | e, (odd | safe | trim)[1:] + '<'
'ab' * n, n * [1], nums + words, 'a' ~ null ~ missing ~ f, range(5, 0, -2) | list
strftime_now('%A, %-d %B %Y é %% %H:%M'), strftime_now is defined
"""

STATEMENTS = [
    "a\n  {% if n %}\n  b\n  {% endif %}\n  {{ n }}\n\n",
    "a \n {%- if n -%} \n b {%+ endif +%}\n c {{- n -}} \n d\r\ne\rf",
    "  {# a #}\n  {#- b -#}  c {#+ d +#}\n e",
    "{% raw %}\n{{ a }} {% if %}\n  {% endraw %}\nb {%- raw -%} c {%- endraw %}",
    "{% if null %}a{% elif empty %}b{% elif n: %}c{% else %}d{% endif %}",
    "{% for x in words %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first,"
    " loop.last, loop.length, loop.previtem, loop.nextitem, loop.cycle(1, 2) }}{% endfor %}",
    "{% for k, (a, b) in [(1, 'xy')] if a %}{{ k, a, b, loop.length }}{% endfor %}",
    "{% for x in missing %}a{% else %}b{% endfor %}{% for x in d %}{{ x }}{% endfor %}",
    "{% for x in nums %}{% if x == 1 %}{% continue %}{% elif x == 2 %}{% break %}{% endif %}"
    "{{ x }}{% endfor %}{% for x in nums %}{% break %}{% else %}else{% endfor %}",
    "{% set ns = namespace(done=false) %}"
    "{% for x in nums if not ns.done %}{{ x }}{% set ns.done = x == 1 %}{% endfor %}",
    "{% set a = 0 %}{% for x in nums %}{{ a }}{% set a = x %}{{ a }}{% endfor %}{{ a }}{{ x }}",
    "{% for x in nums %}{{ n }}{% endfor %}{% set n = 1 %}",
    "{% for x in nums %}{{ n }}{% endfor %}{% if yes %}{% set n = 1 %}{% endif %}{{ n }}",
    "{% set a, b = 1, 2 %}{% with a = b, c = a %}{{ a, c }}{% endwith %}{{ a, c }}",
    "{% set a | trim | upper %} x{{ n }} {% set m = 1 %}{% endset %}{{ a, m }}",
    "{% filter replace('a', 'b') | upper %}banana{% endfilter %}",
    "{% generation %}{% set n = 1 %}{{ n }}{% endgeneration %}{{ n }}",
    "{% macro f(a, b=a + 1, c=n) %}{{ a, b, c }}{% endmacro %}{{ f(1) }}{{ f(c=2, a=5) }}",
    "{% macro f(k) %}{{ k }}{{ g(k - 1) if k }}{% endmacro %}"
    "{% macro g(k) %}{{ late }}{{ f(k) }}{% endmacro %}{% set late = '.' %}{{ f(40) }}",
    "{% macro f(a) %}{{ x, a }}{% endmacro %}{% for x in nums %}{{ f() }}{% endfor %}",
    "{% set g = nums | select %}{{ g | first, 2 in g, g | list, g | list }}",
    "{% set a = s + 'x' %}{% set b = a + 'y' %}{{ a + 'z', b, 'p' + a, 'q' + a, a }}",
    "{% set a = nums + [0] %}{% set b = a + [1] %}{{ a + [2], b, a[:2] + [3], a }}",
    "{% set ns = namespace(all=[]) %}{% for x in range(50) %}{% set t = x ~ '!' %}"
    "{% if x is odd %}{% set ns.all = ns.all + [t] %}{% endif %}{% endfor %}{{ ns.all }}",
    "{% if null %}{{ n | unheard_of }}{% endif %}ok",
]

MISTAKES = r"""
{{ missing.a }}
{{ missing + 1 }}
{{ s + n }}
{{ n / 0 }}
{{ s < n }}
{{ n in s }}
{{ null[1:] }}
{{ nums.append(1) }}
{{ nums | select | length }}
{{ missing | tojson }}
{{ s | trim(1, 2) }}
{{ s.split('') }}
{{ range(100001) }}
{{ '%s %s' % n }}
{{ {[]: 1} }}
{{ raise_exception('no') }}
{% for x in null %}{% endfor %}
{% for x in [] %}{{ n | unheard_of }}{% endfor %}
{% set a, b = nums %}
{% set d.a = 1 %}
{% macro f(a) %}{% endmacro %}{{ f(1, a=1) }}
{% break %}
{% if n %}
{% endif %}
{% if n %}{% endfor %}
{{ n
{{ 'a }}
{{ (n }}
{{ n n }}
{# a
"""


def compare(build, templates, variables=VARIABLES):
    """Each template with met's result and Jinja2's."""
    results = met_render(build, [{"template": t, "variables": variables} for t in templates])
    return [
        (t, got, jinja2_render(t, variables)) for t, got in zip(templates, results, strict=True)
    ]


def assert_same_or_refused(build, templates, least_share_rendered):
    rendered = 0
    for template, got, expected in compare(build, templates):
        if not (isinstance(got, Failure) and got.is_refusal()):
            assert got == expected, f"MET_TEST_SEED={SEED}: {template!r}"
        rendered += isinstance(got, str)
    assert rendered >= least_share_rendered * len(templates)


@pytest.mark.parametrize(
    "template", ["{{ " + line + " }}" for line in EXPRESSIONS.strip().splitlines()] + STATEMENTS
)
def test_snippet(build, template):
    [(_, got, expected)] = compare(build, [template])
    assert isinstance(expected, str)
    assert got == expected


@pytest.mark.parametrize("template", MISTAKES.strip().splitlines())
def test_mistake(build, template):
    [(_, got, expected)] = compare(build, [template])
    assert isinstance(expected, Failure)
    assert isinstance(got, Failure)


def test_floats_print_as_in_python(build):
    rng = random.Random(SEED)
    reals = [
        struct.unpack("d", struct.pack("Q", rng.randrange(0x7FF << 52)))[0] for _ in range(999)
    ]
    reals += [round(rng.uniform(-1, 1), i % 9) * 10 ** (i % 27 - 8) for i in range(999)]
    reals += [2.0**exponent for exponent in range(-1074, 1024)]
    [(_, got, expected)] = compare(build, ["{{ reals | join('\n') }}"], {"reals": reals})
    assert got.splitlines() == expected.splitlines()


@pytest.mark.parametrize("use", ["c | upper", "c | lower", "[c]", "c | trim", "c.splitlines()"])
def test_characters_behave_as_in_python(build, use):
    """Unicode 3.2's characters, so that Python and utf8proc may differ in their versions."""
    old = [chr(c) for c in range(0x11000) if unicodedata.ucd_3_2_0.category(chr(c)) not in "Cn Cs"]
    template = "{% for c in text %}{{ " + use + " }}|{% endfor %}"
    [(_, got, expected)] = compare(build, [template], {"text": "".join(old)})
    assert got.split("|") == expected.split("|")


# Each @ becomes an expression. Constants stay out of the forms' first places, because Jinja2 folds
# them by slightly different rules than it runs them by.
FORMS = [
    *(f"(@ {op} @)" for op in ["+", "-", "*", "/", "//", "~", "and", "or", "in", "not in"]),
    *(f"(@ {op} @)" for op in ["==", "!=", "<", ">="]),
    *(f"(@ | {name})" for name in ["length", "list", "first", "last", "string", "trim", "upper"]),
    *(f"(@ | {name})" for name in ["title", "capitalize", "int", "float", "abs", "sum", "min"]),
    *(f"(@ | {name})" for name in ["tojson", "sort", "dictsort", "safe", "escape", "round(1)"]),
    *(f"(@ | {name} | list)" for name in ["items", "unique", "reverse", "select", "map('lower')"]),
    *(f"(@ is {name})" for name in ["string", "mapping", "iterable", "sequence", "number"]),
    *(f"(@ is {name})" for name in ["defined", "none", "true", "callable", "upper"]),
    *(f"@.{name}(@)" for name in ["split", "rsplit", "strip", "get", "find", "count", "join"]),
    *(f"@.{name}(@)" for name in ["startswith", "partition", "rpartition", "rfind"]),
    *["(not @)", "(-@)", "(@ if @ else @)", "(@ if @)", "[@, @]", "(@,)", "{'k': @}", "(n % @)"],
    *["@[@]", "@[n:]", "@[:@]", "@[m::@]", "@[-1]", "@.name", "@.a", "@.title()", "@.split()"],
    *["(@ | default(@, @))", "(@ | join(@))", "(@ | replace(@, @))", "(@ | indent(n, @, @))"],
    *["(@ | tojson(@, n))", "('%s|%4r' % (@, @))", "'{}{!r:>9}'.format(@, @)", "(n ** @)"],
]
LEAVES = [*(name for name in VARIABLES if name != "big"), "missing", "s[3]", "(n - 2)", "(n - n)"]


def random_expression(rng, depth):
    if depth == 0:
        return rng.choice(LEAVES)
    first, *rest = rng.choice(FORMS).split("@")
    return first + "".join(random_expression(rng, rng.randrange(depth)) + part for part in rest)


def test_random_expressions(build):
    rng = random.Random(SEED)
    templates = ["{{ [" + random_expression(rng, 1 + i % 3) + "] }}" for i in range(4000)]
    assert_same_or_refused(build, templates, 0.4)


def random_statements(rng, depth):
    """Nested scopes that set and print a few names, amid white space of all kinds."""

    def space():
        return "".join(rng.choices([" ", "\n", "\t", "\u00a0", "."], k=rng.randrange(3)))

    def tag(text, brackets="%%"):
        signs = rng.choices(["", "", "-", "+"], k=2)
        return f"{space()}{{{brackets[0]}{signs[0]} {text} {signs[1]}{brackets[1]}}}{space()}"

    def statement():
        a, b = rng.choices(["n", "m", "x"], k=2)
        blocks = [
            f"if {a}",
            f"for {a} in [{b}, 0]",
            f"for {a} in [1, 0] if {b}",
            f"with {a} = {b}",
            f"set {a}",
            f"macro g{depth}({a}={rng.randrange(9)})",
            "filter upper",
            "generation",
        ]
        simple = [
            tag(f"set {a} = {b} ~ {rng.randrange(9)}"),
            tag("a comment", "##"),
            f"{{{{ {a} }}}}",
            f"{{{{- g{depth}() if g{depth} -}}}}",
        ]
        if depth == 0 or rng.random() < 0.6:
            return rng.choice(simple)
        block = rng.choice(blocks)
        keyword = block.split()[0]
        body = random_statements(rng, depth - 1)
        if keyword in ("if", "for") and rng.random() < 0.3:
            body += tag("else") + random_statements(rng, depth - 1)
        return tag(block) + body + tag("end" + keyword)

    return "".join(statement() for _ in range(rng.randint(1, 4)))


def test_random_statements(build):
    rng = random.Random(SEED)
    assert_same_or_refused(build, [random_statements(rng, 3) for _ in range(600)], 0.9)
