"""Keeps a scheduled model in production: whatever fails, the last good version keeps serving."""
