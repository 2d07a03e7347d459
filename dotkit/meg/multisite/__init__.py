"""Site effects, reliability and divergences between sites."""
