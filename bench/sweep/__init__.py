"""From options to records: resolve, plan and execute a request, with its workers and tuning."""
