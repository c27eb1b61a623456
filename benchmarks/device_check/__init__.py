"""The whole check of a device in one short run that loses nothing: `make check-gpu`.

Only workers load torch and longtail, so whatever breaks them, the first process reports it.
"""
