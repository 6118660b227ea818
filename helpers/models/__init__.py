"""The networks, and how to sample from them and export them."""
