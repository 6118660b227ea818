"""The dials, and the annotator that measures a text on them."""
