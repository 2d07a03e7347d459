"""Variance components by REML and Gibbs sampling."""
