"""Boards and servers reached through the OpenSSH client."""
