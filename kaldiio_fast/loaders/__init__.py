"""Training loaders. Planning is pure arithmetic, kept apart from filling."""
