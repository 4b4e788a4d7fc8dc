"""What an operator watches: health, readiness, metrics and the log of requests."""
