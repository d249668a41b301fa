# Ingest only: hotel bookings arrive every hour, are joined to clients and hotels, and become the table data_bookings.
source:
  path: data/bookings          # or s3://bucket/bookings/
  key: booking_id              # a booking sent again replaces itself
  schedule: "@hourly"
  transform: bookings.sql
  lookups:
    clients: data/clients.csv
    hotels: data/hotels.csv
  params:
    eur_to_gbp: 0.8

checks:
  - {column: paid_in, allowed: [GBP, EUR]}
  - {column: [booking_date, cost_gbp], not_null: true}
  - {column: cost_gbp, min: 0}
  # An unknown client or hotel is reported. The booking is published, and gets the name when the lookup does.
  - {sql: client_id is not null and client_name is not null, on_failure: warn}
  - {sql: hotel_id is not null and hotel_name is not null, on_failure: warn}
