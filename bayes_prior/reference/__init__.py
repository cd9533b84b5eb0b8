"""The relative odds λ₀, and the reduction of a population to sufficient statistics.

The modules of this package and of `bayes_prior.prevalence` use these words.

reference, population
    The labelled sample, whose prevalence is p₀, and the rows whose prevalence is estimated.
relative odds
    λ₀ = f(score | negative) / f(score | positive). A variable named `odds` is an object that
    computes them from scores: a `Curve`, `GivenOdds` or `ClassOdds`.
log slope
    -log λ₀, which is the log of the ROC curve's slope at a score.
class densities
    A row's f(score | class) for each class, up to a factor that is common to the classes.
group
    A segment, a period or a pair of them; or the whole population, if it has neither.
scale
    An object that validates scores and reduces them to a *summary*, a vector of fixed length.
knot, node
    A reference score at which fine cells are cut; and a point at which a curve's spline is stored.
fine cell
    A narrow range of scores, a single score or a category, in which rows are first counted.
cell
    One of the merged fine cells, usually 12, that the model is fitted to. In `scales`, `curve` and
    the modules that fit a `Curve`, "cell" is short for fine cell.
verdict, unscored row
    A score that is a category, or a rater's label; and a row that has no usable score.
isolated score
    A frequent value, such as 9999 for "no score", that is fitted separately from the curve.
hard predictions
    Scores that give only a predicted class.
entry
    One element of an input column. It represents several rows if `counts=` says so.
label weight
    The inverse of the probability that a labelled row of the population was selected for labelling.
effective count
    The number of independent, unweighted rows that would give the same variance (Kish 1965).
design effect
    The variance of a sum of weighted or clustered rows, over that of independent rows.
term
    One summand of a log likelihood, which represents several rows.
root
    The prevalence that solves the equation of total odds (2.3), and so maximizes the likelihood.
coreset
    A weighted subset of the rows that has nearly the same likelihood as all of them.
normal score
    Φ⁻¹ of a value's mid-rank, where the rank is a fraction of the rows.

Numbers such as (2.3) and Theorem 2.5 refer to "the paper": Tasche's "The Law of Total Odds".
"""
