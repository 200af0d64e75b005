"""English that every Python comes with: the Python Software Foundation's language reference."""

from pydoc_data.topics import topics


def paragraphs() -> list[str]:
    """Each once, since the topics overlap."""
    return list(dict.fromkeys(" ".join(part.split()) for topic in topics.values() for part in topic.split("\n\n")))
