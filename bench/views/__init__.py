"""The forms that the tables take: text, files, recipes, pictures, the page and MLflow."""
