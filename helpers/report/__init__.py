"""Metrics, figures and widgets. These read from the other packages; only the CLI and notebooks import them."""
