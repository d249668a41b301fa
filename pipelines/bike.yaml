# Hourly rentals of a city's bikes. The file's name is the pipeline's, the registered model's, and the DAGs' prefix.
# It fits the simulated city of `lastgood demo`, and hour.csv of the UCI Bike Sharing data set.
source:
  path: data/hour.csv
  time: [dteday, hr]
  time_format: "%Y-%m-%d %H"
  timezone: America/New_York
model:
  target: cnt
  # Not `casual` and `registered`: they add up to `cnt`.
  features: [season, holiday, workingday, weathersit, temp, atemp, hum, windspeed]
