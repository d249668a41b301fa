"""The `forecast` recipe: any horizon at any frequency, by a blend of unlike models.

1. `panel` and `features` turn the rows into arrays of series × period × slot, less the effects of `special_days`.
2. `daily` (with `effects` and `yearly`) or `seasonal` makes local forecasts of each series at each origin.
3. `blend` weights those by their errors at past origins, which gives the base forecast.
4. `learners` are shared by all series, and learn how the target departs from the base forecast. A second blend
   decides from the newest rows how far to trust them.

`fit` is the recipe, `model` predicts and is stored, and `estimator` puts the user's in the learners' place.
Stored versions run their own copy of all this, so it may change freely. Users' estimators see the inputs' names.
"""
