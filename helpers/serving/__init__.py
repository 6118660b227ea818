"""Fluent replies: an untouched pretrained model answers, and the rewriter sets the register. Also their server."""
