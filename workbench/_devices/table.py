"""The table that `devices()` returns."""

import pandas as pd


class DeviceTable(pd.DataFrame):
    """A DataFrame that shows each reason whole. pandas would cut it off at 50 characters."""

    @property
    def _constructor(self) -> type:
        return DeviceTable

    def __repr__(self) -> str:
        return self.to_string()

    def _repr_html_(self) -> str:
        with pd.option_context("display.max_colwidth", None):
            return self.to_html(notebook=True, classes=["mathjax_ignore", "tex2jax_ignore"])
