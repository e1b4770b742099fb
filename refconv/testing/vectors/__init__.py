"""Golden vectors: cases as files, for projects in other languages. See ``docs/golden-vectors.md``."""
