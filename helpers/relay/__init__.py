"""Hands one training run from session to session, with a store and no server in the middle."""
