"""The data pipeline, which reads, cleans, caches and splits a log, and cuts it into windows."""
