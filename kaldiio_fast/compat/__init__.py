"""Other libraries' names, as thin calls on the core."""
