"""The experiments of Arsenovic et al. 2019, run from one configuration file."""
