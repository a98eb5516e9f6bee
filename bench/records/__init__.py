"""What an output folder stores: runs, requests and findings, and the files that hold them."""
