"""Head models: the atlas, landmarks, regions of interest and depth."""
