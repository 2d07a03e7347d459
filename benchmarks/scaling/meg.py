"""Timings of MEG."""

import dotkit as dk


def time_meg(timed, size):
    """200 trials a visit, then 2,000; in a study, 10 and 100; in a table, 40 rows and 400."""
    m = dk.meg
    timed.time_unscaled(m.helmet, "CTF")
    epochs = timed(m.simulate_visit, "CTF", 5, 2, trials=200 * size, seed=4)
    timed(m.fit_dipoles, epochs)
    trials = timed(m.project, epochs, timed(m.fit_dipole, epochs))
    timed(m.find_peaks, timed(m.group_averages, trials))
    timed(m.measure_visit, epochs)
    timed(m.measure_study, dict(timed(m.simulate_study, trials=10 * size, seed=4)))

    table = timed(m.simulate_table, rows=40 * size, seed=4)
    components = timed(m.variance_components, table)
    timed(m.variance_components, table, method="reml", note="REML")
    timed(m.correct_sites, table, timed(m.site_effects, table))
    timed(m.divergence, table)
    timed(m.icc, components)
    timed(m.plan, components, sites=[3, 6], subjects=list(range(12, 12 + 12 * size, 6)))


TOPICS = [time_meg]
