"""Component metrics of TE dependence."""
