"""The command line, which only parses and prints. The API is imported late, so help is quick."""
