"""Values to and from the bytes of one record."""
