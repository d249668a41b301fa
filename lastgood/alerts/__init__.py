"""Reaching people: notices, incidents' announcements, and their delivery."""
