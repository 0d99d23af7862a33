"""Tells the two kinds of a result's notes apart."""


class Detail(str):
    """A note that only says how the run was made or read. The short summary leaves it out.

    Any other note limits the verdict or names an assumption, and is always shown.
    """
