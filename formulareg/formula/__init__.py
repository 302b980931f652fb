"""From the text of a formula to its terms, and from a table to their values."""
