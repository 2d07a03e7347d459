"""What every topic stands on: labels, errors, storage, the cache and parallel work."""
