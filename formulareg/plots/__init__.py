"""Numbers to matplotlib axes. matplotlib itself is imported only when something is drawn."""
