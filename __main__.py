"""`python -m trainmedic`."""

from .supervisord.cli.main import main

raise SystemExit(main())
