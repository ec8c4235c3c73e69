from graphemb.cli import main

raise SystemExit(main())
