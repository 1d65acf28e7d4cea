"""The client-facing wire formats: a body becomes a request, and events become a reply."""
