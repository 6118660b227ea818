"""`python -m helpers` is the `regdial` command."""

from helpers.cli import main

raise SystemExit(main())
