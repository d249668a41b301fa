"""Forecasts of series that have next to no recent history: new ones, and those back from a long closure.

`history` finds them, `peers` estimates the level of each and picks series like it, and `borrowing` has the model
forecast those peers under the series' own features. That asks nothing of a recipe but `predict`.
"""
