"""The forms of a table: text, files, recipes, pictures and the page."""
