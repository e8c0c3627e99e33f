"""`python -m trainmedic`."""

from trainmedic.supervisord.cli.main import main

raise SystemExit(main())
