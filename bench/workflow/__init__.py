"""From a user's options to stored results: resolve, plan, execute. See docs/development.md."""
