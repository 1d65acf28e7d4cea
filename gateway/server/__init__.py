"""The HTTP server: sockets, timers, access and life cycle around a turn."""
