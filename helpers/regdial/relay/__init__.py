"""One unbroken training run over many short sessions, handed on through a store with no server in the middle."""
