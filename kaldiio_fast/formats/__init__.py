"""A module for each file format. `detect` lists them, and alone decides what a file is."""
