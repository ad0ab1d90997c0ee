"""When two names, or two texts, are the same."""

import unicodedata


def folded(text: str) -> str:
    """What stays when letter case, spacing, Unicode form and typography are set aside."""
    text = unicodedata.normalize("NFKC", text).casefold()
    text = text.replace("’", "'").replace("–", "-")
    return " ".join(text.split())
