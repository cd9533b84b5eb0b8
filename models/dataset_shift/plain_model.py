"""The default dataset shift model for data.csv, in plain PyMC. Equations refer to README.md."""

import json
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
from scipy import special

DIRECTORY = Path(__file__).parent
CALIBRATED_PROBABILITIES = np.array([0.0373, 0.1431, 0.3565, 0.7109])
SEGMENTS = ["north", "south", "west"]
SEED = 1


def count_rows(table, samples):
    """Return counts[sample, cell, k], where k is 0 (negative), 1 (positive) or 2 (unlabelled)."""
    counts = np.zeros((len(samples), len(CALIBRATED_PROBABILITIES), 3), dtype=int)
    for sample, score, label, count in table.fillna({"label": 2}).to_numpy():
        if sample in samples:
            counts[samples.index(sample), score - 1, int(label)] += count
    return counts


def compute_features(cell_counts):
    """Return the calibrated log odds, z and x by cell, and u, given the reference's cell_counts."""
    p, shares = CALIBRATED_PROBABILITIES, cell_counts / cell_counts.sum()
    log_odds = special.logit(p)
    z = special.ndtri(shares.cumsum() - shares / 2)
    x = log_odds - np.average(log_odds, weights=shares * p * (1 - p))
    u = max(np.repeat(log_odds, cell_counts).std(), 1)
    return log_odds, z / np.repeat(z, cell_counts).std(), x / u, u


def cap_sd(sd):
    """Return the card's cap(sd), which is less than 3."""
    return sd / pm.math.sqrt(1 + sd**2 / 9)


def add_normal(name, sd, shape=()):
    """Add the card's N(sd) to the model, non-centred."""
    return sd * pm.Normal(f"{name}_raw", shape=shape)


def add_log_normal(name, median, log_sd, shape=()):
    """Add the card's LN(median, log_sd) to the model, non-centred."""
    return median * pm.math.exp(add_normal(name, log_sd, shape))


def build_model(table):
    """Return the model of equations (1) to (10) and (12), with w in (7) marginalised."""
    reference = count_rows(table, ["reference"])[0, :, :2]
    counts = count_rows(table, SEGMENTS)
    rows = counts.sum(axis=2)
    log_odds, z, x, u = compute_features(reference.sum(axis=1))
    J, by_segment = len(z), (len(SEGMENTS), 1)
    with pm.Model() as model:
        # (1), (2): the reference.
        a = pm.Dirichlet("a", np.full(J, 4 / J))
        r = pm.Logistic("r", 0, 0.3, shape=J)
        logit_q0 = pm.Normal("s", 1, 0.3) * log_odds + pm.Normal("beta", 0, 1) + r
        q0 = pm.math.sigmoid(logit_q0)
        joint = pm.math.concatenate([a * (1 - q0), a * q0])
        pm.Multinomial("reference", reference.sum(), joint, observed=reference.T.ravel())

        # (3), (12): prior shift. Without periods, rho is 0.
        # The factor exp(d**2 / 2) on lambda's median is 1: the scores are not probabilities,
        # and the class sizes (855, 245) give chi-squared = 338, so d is about 1e-73.
        delta = add_normal("delta", cap_sd(add_log_normal("lambda", 0.23, 1.5)))
        delta_multiplier = add_log_normal("M_delta", 1, 0.6 * np.sqrt(2), by_segment)
        delta_sd = cap_sd(add_log_normal("S_delta", 0.23, 1.5) * delta_multiplier)
        delta += add_normal("G_delta", delta_sd, by_segment)

        # (4) to (6), (12): covariate shift.
        tau = add_log_normal("tau", 0.09, 1.5)
        mu = add_log_normal("mu", 1, 0.6, by_segment)
        b_sd = add_log_normal("S_b", 0.9 * tau / np.sqrt(2), 0.7) * mu
        segment_b = add_normal("G_b", b_sd, by_segment)
        b = add_normal("b", 0.9 * tau) + segment_b
        log_mixture = pm.math.log1pexp(logit_q0 + delta) - pm.math.log1pexp(logit_q0)
        m = pm.math.softmax(pm.math.log(a) + log_mixture + b * z, axis=1)
        concentration = pm.Deterministic("concentration", m * J / (tau * mu) ** 2)
        pm.DirichletMultinomial("rows", rows.sum(axis=1), concentration, observed=rows)

        # (8) to (10), (12): concept drift.
        c, segment_c = (0.099 * (1 + 7.6 * pm.math.sqrt(t)) for t in (tau, tau * mu))
        sigma = add_log_normal("sigma", c, 0.6)
        epsilon_multiplier = add_log_normal("M_epsilon", segment_c, 0.6, by_segment)
        epsilon_sd = add_log_normal("S_epsilon", 1 / np.sqrt(2), 0.7) * epsilon_multiplier
        drift = add_normal("epsilon", sigma) + add_normal("G_epsilon", epsilon_sd, by_segment)
        drift += add_normal("kappa", 0.099 * 7.6) * u * segment_b
        drift += add_normal("slope", 1.4 * sigma) * x + add_normal("e", sigma / 2, J)
        q = pm.Deterministic("q", pm.math.sigmoid(logit_q0 + delta + drift))
        pm.Binomial("labels", counts[..., :2].sum(axis=2), q, observed=counts[..., 1])
    return model


def summarise_prevalence(trace, rows):
    """Draw w from (7), and return the posterior summary of each segment's prevalence (11)."""
    w = np.random.default_rng(SEED).gamma(trace.posterior["concentration"].values + rows)
    w /= w.sum(axis=-1, keepdims=True)
    prevalence = (w * trace.posterior["q"].values).sum(axis=-1)  # [chain, draw, segment]
    draws = prevalence.reshape(-1, len(SEGMENTS))
    levels = (0.025, 0.25, 0.5, 0.75, 0.975)
    return {
        "segments": SEGMENTS,
        "mean": draws.mean(axis=0).round(4).tolist(),
        "sd": draws.std(axis=0).round(4).tolist(),
        "quantiles": {str(p): np.quantile(draws, p, axis=0).round(4).tolist() for p in levels},
        "ess": [round(float(az.ess(prevalence[..., g]))) for g in range(len(SEGMENTS))],
        "divergences": int(trace.sample_stats["diverging"].sum()),
        "draws": len(draws),
    }


def main():
    table = pd.read_csv(DIRECTORY / "data.csv")
    with build_model(table):
        trace = pm.sample(
            3000,
            tune=1000,
            chains=4,
            cores=1,
            target_accept=0.95,
            nuts_sampler="nutpie",
            random_seed=SEED,
            progressbar=False,
        )
    answer = summarise_prevalence(trace, count_rows(table, SEGMENTS).sum(axis=2))
    (DIRECTORY / "answer.json").write_text(json.dumps(answer, indent=2) + "\n")


if __name__ == "__main__":
    main()
