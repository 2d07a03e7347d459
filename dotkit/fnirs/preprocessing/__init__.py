"""The preprocessing chain and its configuration."""
