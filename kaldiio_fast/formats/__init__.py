"""A module for each file format. `registry` lists them, and `detect` alone decides which."""
