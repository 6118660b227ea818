"""`python -m regdial` is the `regdial` command."""

from regdial.cli import main

raise SystemExit(main())
