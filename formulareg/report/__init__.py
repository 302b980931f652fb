"""Numbers to text, Markdown, LaTeX and HTML."""
