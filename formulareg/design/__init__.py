"""What a fit learns about its columns, and the encoding of tables into blocks."""
