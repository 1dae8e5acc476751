"""Turns, gates, queues, approval, handoffs and structured output. It names no middleware."""
