"""The explorer: its data, its notebook widget, and its front end, which is built from ext/explorer."""
