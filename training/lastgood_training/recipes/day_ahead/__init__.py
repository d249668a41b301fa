"""The `forecast` recipe: a day ahead, by a blend of three estimators around a seasonal profile."""
