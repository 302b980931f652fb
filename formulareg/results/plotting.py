"""From a result to the numbers behind each plot."""
