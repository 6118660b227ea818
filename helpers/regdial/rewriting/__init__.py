"""Saying the same thing in another register: the parallel text, the adapter that learns from it, and its checks."""
