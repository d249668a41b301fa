"""What every layer shares: the calendar, the settings, the catalog of recipes and arrays.

Every version carries a copy of this package. It imports nothing else of Lastgood's.
"""
