"""A table for texts that must be read whole, such as the names of files."""

import pandas as pd


class WholeTable(pd.DataFrame):
    """A DataFrame that shows each cell whole. pandas would cut it off at 50 characters."""

    @property
    def _constructor(self) -> type:
        return WholeTable

    def __repr__(self) -> str:
        return self.to_string(max_rows=pd.get_option("display.max_rows"))

    def _repr_html_(self) -> str:
        with pd.option_context("display.max_colwidth", None):
            rows = pd.get_option("display.max_rows")
            return self.to_html(notebook=True, max_rows=rows, classes=["mathjax_ignore", "tex2jax_ignore"])
