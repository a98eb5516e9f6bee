"""Statistics and tables, as pure functions of the records. Nothing here writes or draws."""
