"""The command line, which only parses and prints.

It imports the API only when a command runs, so that `--help` is quick.
"""
