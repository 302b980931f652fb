"""One file a method: rows in, a solution out. No pandas."""
