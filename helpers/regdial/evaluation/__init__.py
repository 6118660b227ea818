"""How well a model does: register error, quality and speed."""
