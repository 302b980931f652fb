"""Linear algebra on arrays. Nothing here knows about formulas or tables."""
