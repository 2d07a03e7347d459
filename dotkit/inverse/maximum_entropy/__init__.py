"""Maximum entropy on the mean (MEM and cMEM)."""
