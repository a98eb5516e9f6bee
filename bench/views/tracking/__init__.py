"""MLflow: a view of the run records, which only the driving process writes."""
