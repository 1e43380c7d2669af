"""Field surveys: batch diagnosis, a resumable result store, incidence, maps and a report."""
