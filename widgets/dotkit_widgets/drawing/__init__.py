"""Arrays and labels that figures, charts, scenes and reports share."""
