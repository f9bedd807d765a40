"""Hooks that run the deposit inside host codes."""
