"""Ways to damage a sample: as bytes, as words and lines, and under compression."""

import bz2
import gzip
import lzma
import re
from functools import partial

from flowhelm.core.files import zstd

EDGES = [
    0,
    1,
    2,
    3,
    4,
    12,
    20,
    28,
    32,
    64,
    *(2**bits + step for bits in (7, 8, 16, 20, 31, 32, 63) for step in (-1, 0)),
]
WORDS = [
    *map(str, [*EDGES, 2**64, 10**30, -1, -(2**63)]),
    *["", "-", ".", "-0", "1.5", "1,5", "1e308", "1e999", "1e-999", "1e99999999999999999999", "nan", "inf", "1_0"],
    *["0x", "0xffffffffffffffff", "9" * 5000, "0" * 5000 + "1", "1." + "1" * 50_000 + " x y", "x" * 50_000],
    *["٣", "²", "İ", "é", "\N{NO-BREAK SPACE}", "\u2028", "\ufeff", "\0", "\f", "\x1c", "\r", "\n", "\t", " "],
    *['"', "'", '"a\nb"', '"\\ud800"', '"\\0"', ",", ";", "#", "# ", "\\", "%s", "null", "true", "~", "---", "? "],
    *["[", "]", "[]", "{}", "[[a]]", "{a: b}", "[" * 200, "&a ", "*a", "<<", "!!set ", "<", "&amp;", "&#10;", "<a/>"],
    *["0001-01-01", "9999-12-31T23:59", "999999:59:59", "1e99s", "1e-99s", "1e99Gbit", "::", "::1%x", "0.0.0.0"],
]
COMPRESSORS = [partial(gzip.compress, mtime=0), bz2.compress, partial(lzma.compress, preset=0), zstd.compress]
_WORD = re.compile(rb"[\w.]+|\W")


def mutate(chance, samples, is_text):
    content = chance.choice(samples)
    ways = _OF_TEXT if is_text and chance.random() < 0.85 else _OF_BYTES
    for _ in range(chance.choice([1, 1, 1, 2, 3, 8])):
        content = chance.choice(ways)(chance, content or b"\0", chance.choice(samples))[: 2**20]
    return content


def compress(chance, content):
    packed = chance.choice(COMPRESSORS)(content)
    return chance.choice(_OF_BYTES)(chance, packed, packed) if chance.random() < 0.5 else packed


def _place(chance, parts):
    """Headers come first, and get more than their share."""
    return chance.randrange(min(len(parts), chance.choice([64, len(parts)])))


def _flip(chance, content, _other):
    at = _place(chance, content)
    return content[:at] + bytes([content[at] ^ 1 << chance.randrange(8)]) + content[at + 1 :]


def _set_number(chance, content, _other):
    width, at = chance.choice([1, 2, 4, 8]), _place(chance, content) & ~chance.choice([0, 1, 3])
    number = chance.choice([*EDGES, -1, len(content) - at, chance.getrandbits(64)]) % 256**width
    return content[:at] + number.to_bytes(width, chance.choice(["big", "little"])) + content[at + width :]


def _cut(chance, content, _other):
    at = _place(chance, content)
    return content[:at] + content[at + chance.choice([1, 4, 16, len(content)]) :]


def _splice(chance, content, other):
    at, start = _place(chance, content), _place(chance, other)
    return content[:at] + other[start : start + chance.choice([1, 8, 64, len(other)])] + content[at:]


def _change_word(chance, content, other):
    words = _WORD.findall(content)
    at = _place(chance, words)
    new = chance.choice(WORDS).encode() if chance.random() < 0.7 else chance.choice(_WORD.findall(other))
    if chance.random() < 0.1:
        return content.replace(words[at], new[:40])
    words[at] = chance.choice([new, new, new + words[at], words[at] + new])
    return b"".join(words)


def _change_line(chance, content, other):
    lines = content.splitlines(keepends=True)
    at = _place(chance, lines)
    borrowed, repeated = chance.choice(other.splitlines(keepends=True)), lines[at][:200] * chance.choice([2, 40])
    lines[at] = chance.choice([b"", borrowed, borrowed + lines[at], repeated, chance.choice(WORDS).encode() + b"\n"])
    return b"".join(lines)


_OF_BYTES = [_flip, _set_number, _set_number, _cut, _splice]
_OF_TEXT = [_change_word, _change_word, _change_word, _change_line]
