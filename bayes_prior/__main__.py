"""`python -m bayes_prior`, the same as `bayes-prior`."""

from bayes_prior.cli import main

raise SystemExit(main())
