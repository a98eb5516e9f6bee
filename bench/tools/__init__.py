"""What each command does. A tool calls the sweep or measures something, and then publishes."""
