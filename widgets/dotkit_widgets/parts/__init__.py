"""Dashboard components: the base class, text, charts, the cortex view and file input."""
