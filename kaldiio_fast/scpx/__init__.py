"""The compiled list: an index that stays in its file (docs/scpx-format.md)."""
