"""Problems, recipes, holdout, intervals and the gate: frames and settings in, values out.

Every version carries a copy of this package, so that stock MLflow can serve it. Of Lastgood, it imports only the core.
"""
