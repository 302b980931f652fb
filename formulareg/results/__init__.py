"""What users hold. Results are small classes, one for each set of capabilities."""
