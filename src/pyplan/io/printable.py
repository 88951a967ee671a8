"""Which characters a name may hold: any script's, but none that moves a cursor, breaks a line or turns the text."""

# Python calls these unprintable, but Persian, Indic and Japanese names and emoji are spelt with them.
JOINERS = "\N{ZERO WIDTH NON-JOINER}\N{ZERO WIDTH JOINER}"
_ALSO_PRINTABLE = JOINERS + "\N{IDEOGRAPHIC SPACE}"


def is_printable(text: str) -> bool:
    return text.isprintable() or all(letter.isprintable() or letter in _ALSO_PRINTABLE for letter in text)


def printable(text: object, letters: int = 253) -> str:
    """A name from another tool's file, fit for a terminal and for pyplan's own files."""
    return "".join(filter(is_printable, str(text)[:letters])).strip().strip(JOINERS)
