"""Component selection by decision trees."""
