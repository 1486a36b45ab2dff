"""Users' text, made safe to show."""


def printable(text: str) -> str:
    """Escape what a terminal would act on, or a database refuse, rather than show."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def quoted(value: object, most: int = 80) -> str:
    """Quote a value for a message, cut short if it is long."""
    text = str(value)
    return f'"{printable(text[:most])}{"…" * (len(text) > most)}"'
