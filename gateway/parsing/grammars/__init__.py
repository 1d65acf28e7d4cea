"""The few ways in which formats write what stands between a call's markers."""
