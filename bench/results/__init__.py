"""From stored results to tables, and from those to files, the page and MLflow."""
