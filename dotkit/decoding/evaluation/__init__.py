"""Cross-run validation of decoders, and summaries of its scores."""
