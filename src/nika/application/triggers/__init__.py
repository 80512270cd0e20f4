"""Unattended runs. Schedules, webhooks and files add deliveries to a durable queue, and each starts one run."""
