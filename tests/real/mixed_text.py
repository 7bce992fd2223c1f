"""Seeded text that is hard to tokenize: many scripts, code, emoji and odd white space."""

import unicodedata
from pathlib import Path

PROSE = [
    "The quick brown fox doesn't jump; I'LL say we've seen it, and THEY'RE sure it'ſ 3.14159.",
    "Größere Straßen, œuvre déjà vue, ¿qué año? İstanbul ǅemal ﬁnal Ångström ½ ² Ⅷ ｆｕｌｌ",
    "Съешь же ещё этих мягких французских булок. Ξεσκεπάζω την ψυχοφθόρα βδελυγμία.",
    "我能吞下玻璃而不伤身体。私はガラスを食べられます、ｶﾞﾗｽ。나는 유리를 먹을 수 있어요",
    "أنا قادر على أكل الزجاج ١٢٣٤ אֲנִי יָכוֹל मैं काँच खा सकता हूँ ฉันกินกระจกได้",
    "Tôi có thể ăn thủy tinh mà không hại gì. https://example.org/a/b?c=1&d=%20 1234567890",
]
EMOJI = ["😀", "👩\u200d👩\u200d👧", "🇯🇵", "👍🏽", "❤\ufe0f", "1\ufe0f\u20e3", "🦙", "✅"]
SPACES = [*" \t\n\r\v\f\0\x1c\x85\xa0\u1680\u180e\u2003\u200b\u2028\u202f\u3000\ufeff▁", "\r\n"]
CODE = "".join(path.read_text() for path in sorted(Path(__file__).parents[2].glob("lib/base/*.c")))

# Characters whose properties have not changed since Unicode 3.2, so all libraries agree on them.
OLD = unicodedata.ucd_3_2_0
STABLE = [
    c
    for c in map(chr, range(0x21000))
    if OLD.category(c) == unicodedata.category(c) not in ("Cn", "Cs")
]
MARKS = [c for c in STABLE if unicodedata.combining(c)]


def excerpt(rng, text, longest):
    start = rng.randrange(len(text))
    return text[start : start + rng.randint(1, longest)]


def neighbours(rng):
    start = rng.randrange(rng.choice([0x2000, len(STABLE)]))
    return "".join(rng.choices(STABLE[start : start + 64], k=rng.randint(1, 8)))


def fragment(rng, markers):
    makers = [
        lambda: excerpt(rng, rng.choice(PROSE), 80),
        lambda: unicodedata.normalize("NFD", excerpt(rng, rng.choice(PROSE), 30)),
        lambda: excerpt(rng, CODE, 120),
        lambda: neighbours(rng),
        lambda: "".join(rng.choices(MARKS, k=rng.randint(1, 3))),
        lambda: rng.choice(EMOJI),
        lambda: rng.choice(SPACES) * rng.choice([1, 1, 2, 3, 40]),
        lambda: " " * rng.randint(1, 3),
        lambda: str(rng.randrange(10 ** rng.randint(1, 12))),
        lambda: rng.choice(markers)[: rng.choice([None, None, -1])] if markers else "",
    ]
    return rng.choice(makers)()


def mixed_text(rng, size, markers=()):
    """At least `size` bytes. `markers` are put in too, whole and cut short."""
    fragments = []
    while size > 0:
        fragments.append(fragment(rng, markers))
        size -= len(fragments[-1].encode())
    return "".join(fragments)
