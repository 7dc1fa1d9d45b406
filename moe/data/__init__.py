"""Labelled rows, raw and encoded, and the schema that turns one into the other."""
