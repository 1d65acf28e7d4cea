"""Reads what operators keep on disk or on the hub, so that the stages need not."""
