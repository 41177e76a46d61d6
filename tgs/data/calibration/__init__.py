"""Poses, lenses and time offsets from bare videos."""
