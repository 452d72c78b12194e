"""The plain spelling in which names are compared: lower-case words with no accents, one space apart.

Each character folds on its own, whatever stands beside it, so a stream folds the same however it is cut. A character
of a script that puts no spaces around names becomes a word by itself, so whole-word matching needs no special case.
"""

import unicodedata

import regex

# Vowel signs of Indic scripts and Thai are marks too, but they tell names apart, so they stay.
_IGNORED = regex.compile(
    r"[\p{Default_Ignorable_Code_Point}\p{Cf}\u0640]"
    r"|[[\p{Mn}\p{Me}]&&[\p{Inherited}\p{Cyrillic}\p{Hebrew}\p{Arabic}]--[\u3099\u309a]]",
    regex.VERSION1,
)
_WORD = regex.compile(r"[\p{L}\p{M}\p{N}]")
_UNSPACED = regex.compile(r"[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Hangul}\p{Line_Break=Complex_Context}]")

# Letters that Unicode does not decompose, and signs that it would turn into the last letters of the word before.
_SPECIAL = {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ħ": "h", "ı": "i", "æ": "ae", "œ": "oe", "þ": "th"}
_SPECIAL |= dict.fromkeys("™℠ʼʻ⁰¹²³⁴⁵⁶⁷⁸⁹", " ")
_CACHED_CHARACTERS = 50_000


def _fold_character(character: str) -> str:
    if character in _SPECIAL:
        return _SPECIAL[character]
    decomposed = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold())
    kept = "".join(_SPECIAL.get(part, part) for part in decomposed if not _IGNORED.match(part))
    # Put Hangul syllables and voiced kana together again, or 수 would be found in 숙.
    return "".join(
        " " if not _WORD.match(part) else f" {part} " if _UNSPACED.match(part) else part
        for part in unicodedata.normalize("NFC", kept)
    )


class _Folds(dict[int, str]):
    def __missing__(self, code_point: int) -> str:
        folded = _fold_character(chr(code_point))
        if len(self) < _CACHED_CHARACTERS:
            self[code_point] = folded
        return folded


FOLDS = _Folds()
"""Code point -> its plain letters; a space for a separator, and nothing for an accent or an invisible character."""


def normalise(text: str) -> str:
    """'  José-MARÍA!' -> 'jose maria'. Empty when the text holds no letter or digit."""
    return " ".join(text.translate(FOLDS).split())
