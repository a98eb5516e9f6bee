"""Tables, plots, HTML and MLflow, all derived from run records."""
