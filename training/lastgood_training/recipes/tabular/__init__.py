"""The `tabular` recipe: a calibrated blend of boosted trees and a linear model, for rows of any columns."""
