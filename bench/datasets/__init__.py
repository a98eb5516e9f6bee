"""The files of the top-level `datasets` folder are imported from here."""

from bench.storage import checkout_folder

__path__ += checkout_folder("datasets")
