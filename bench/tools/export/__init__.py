"""`export`: training a model on a whole log, and writing it as a folder that stands alone."""
