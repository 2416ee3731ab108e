"""Audit logs, recognised by their content."""
