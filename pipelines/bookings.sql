-- One row for each booking. The joins are LEFT JOINs so that none is lost; the checks report what they did not find.
SELECT
    booking._line,  -- Lets a failed check name the line in the delivery.
    booking.booking_id,
    try_strptime(booking.booking_date, ['%Y-%m-%d', '%Y/%m/%d', '%d/%m/%Y', '%d %b %Y'])::DATE AS booking_date,
    booking.client_id,
    client.name AS client_name,
    client.type AS client_type,
    booking.hotel_id,
    hotel.name AS hotel_name,
    hotel.city AS hotel_city,
    booking.room_type,
    upper(booking.currency) AS paid_in,
    round(booking.cost * CASE upper(booking.currency) WHEN 'GBP' THEN 1 WHEN 'EUR' THEN $eur_to_gbp END, 2) AS cost_gbp
FROM delivery AS booking
LEFT JOIN clients AS client ON client.client_id = booking.client_id
LEFT JOIN hotels AS hotel ON hotel.hotel_id = booking.hotel_id
ORDER BY booking._line
