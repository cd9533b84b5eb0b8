"""Draw the README's figure: the posterior for the spam example."""

from pathlib import Path

import bayes_prior as bp

OUTPUT_PATH = Path(__file__).parent.parent / "docs" / "posterior.png"

labelled, population = bp.example("spam_reference"), bp.example("spam_population")
reference = bp.Reference.from_scores(labelled["score"], labelled["label"])
posterior = bp.estimate(reference, population["score"], rng=0)
bp.plots.posterior(posterior).figure.savefig(OUTPUT_PATH, dpi=110)
