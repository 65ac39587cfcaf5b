"""Fuzz targets, one for each parser. `make fuzz` guides them by coverage."""
