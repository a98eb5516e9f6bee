"""From options to stored results: resolve, plan and execute, with training and its workers."""
