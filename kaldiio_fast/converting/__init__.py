"""Copies tables from any format into any other, whole or in shards."""
