"""`lastgood serve`: forecasts and predictions over HTTP, from whichever version is production."""
