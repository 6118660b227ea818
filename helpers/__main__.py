"""`python -m regdial` is the `regdial` command."""

from .cli import main

raise SystemExit(main())
