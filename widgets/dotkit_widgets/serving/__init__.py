"""The dashboard server: routes, authentication and session cleanup."""
