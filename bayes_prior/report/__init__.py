"""One offline HTML file that explains a result to a reader who did not run it."""

from bayes_prior.report.document import write_report

__all__ = ["write_report"]
