# yaml-language-server: $schema=policy.schema.json
#
# The rules of tau2-bench's airline agent (Sierra Research) that can be checked on a call's arguments and
# on earlier tool results. Its clock is fixed at 2024-05-15 15:00.
#
# A rule denies only on evidence: if the reservation or the profile was never looked up, the call passes.
# Every reservation tool returns the whole reservation, so the last such result is its present state.
# `[?list.last()].exists(r, ...)` calls it `r`, and is false if there is none.
# Consent, and whether a reason is insured, need judgement and are not checked.
version: 1
mode: enforce

rules:
  - name: no-cancel-beside-its-update
    tools: [cancel_reservation]
    when: >-
      calls.exists(c, c.name.startsWith("update_reservation_")
        && c.args.?reservation_id == optional.of(args.reservation_id))
    action: deny
    message: I cannot change and cancel the same reservation in one step.

  - name: at-most-five-passengers
    tools: [book_reservation]
    when: args.?passengers.orValue([]).size() > 5
    action: deny
    message: A reservation can have at most five passengers.

  - name: payment-mix
    tools: [book_reservation]
    when: >-
      [args.?payment_methods.orValue([]).map(p, p.payment_id)].exists(ids,
        ids.filter(id, id.startsWith("certificate")).size() > 1
        || ids.filter(id, id.startsWith("credit_card")).size() > 1
        || ids.filter(id, id.startsWith("gift_card")).size() > 3)
    action: deny
    message: A booking can use at most one certificate, one credit card and three gift cards.

  - name: no-certificate-for-flight-change
    tools: [update_reservation_flights]
    when: args.?payment_id.orValue("").startsWith("certificate")
    action: deny
    message: A flight change must be paid by gift card or credit card.

  - name: payment-in-profile
    tools: [book_reservation, update_reservation_flights, update_reservation_baggages]
    when: >-
      [history.filter(c, c.name == "get_user_details" && type(c.result) == map)].exists(profiles,
        profiles.size() > 0
        && (name == "book_reservation" ? args.payment_methods.map(p, p.payment_id) : [args.payment_id])
          .exists(id, !profiles.exists(c, id in c.result.payment_methods)
            && !history.exists(c, c.name == "send_certificate" && c.result.contains(id))))
    action: deny
    message: I can only use payment methods that are in your profile.

  - name: passenger-count-is-fixed
    tools: [update_reservation_passengers]
    when: >-
      history.exists(c, c.name == "get_reservation_details" && type(c.result) == map
        && c.result.reservation_id == args.reservation_id
        && c.result.passengers.size() != args.passengers.size())
    action: deny
    message: The number of passengers cannot be changed.

  - name: bags-never-decrease
    tools: [update_reservation_baggages]
    when: >-
      history.exists(c, c.name.contains("reservation") && type(c.result) == map
        && c.result.reservation_id == args.reservation_id && c.result.total_baggages > args.total_baggages)
    action: deny
    message: Checked bags can be added, but not removed.

  - name: free-bags-when-booking
    tools: [book_reservation]
    when: >-
      history.exists(u, u.name == "get_user_details" && type(u.result) == map && u.result.user_id == args.user_id
        && args.nonfree_baggages != math.greatest(0, args.total_baggages - args.passengers.size()
          * ({"regular": 0, "silver": 1, "gold": 2}[u.result.membership]
            + {"basic_economy": 0, "economy": 1, "business": 2}[args.cabin])))
    action: deny
    message: The number of paid bags does not match the allowance for your membership and cabin.

  # Beside a flight change the cabin is about to change, so the allowance is not known.
  - name: free-bags-when-adding
    tools: [update_reservation_baggages]
    when: >-
      !calls.exists(c, c.name == "update_reservation_flights"
        && c.args.?reservation_id == optional.of(args.reservation_id))
      && [?history.map(c, c.name.contains("reservation") && type(c.result) == map
        && c.result.reservation_id == args.reservation_id, c.result).last()].exists(r,
        history.exists(u, u.name == "get_user_details" && type(u.result) == map && u.result.user_id == r.user_id
          && args.nonfree_baggages != math.greatest(0, args.total_baggages - r.passengers.size()
            * ({"regular": 0, "silver": 1, "gold": 2}[u.result.membership]
              + {"basic_economy": 0, "economy": 1, "business": 2}[r.cabin]))))
    action: deny
    message: The number of paid bags does not match the allowance for your membership and cabin.

  # An upgrade may bring new flights with it: the reservation is then no longer basic economy.
  - name: basic-economy-flights-are-fixed
    tools: [update_reservation_flights]
    when: >-
      args.cabin == "basic_economy"
      && [?history.map(c, c.name.contains("reservation") && type(c.result) == map
        && c.result.reservation_id == args.reservation_id, c.result).last()].exists(r,
        r.cabin == "basic_economy"
        && r.flights.map(f, f.flight_number + f.date).sort() != args.flights.map(f, f.flight_number + f.date).sort())
    action: deny
    message: Basic economy flights cannot be changed.

  # The airports of a flight are known from the reservation, or from a search that returned it.
  - name: route-is-fixed
    tools: [update_reservation_flights]
    when: >-
      [?history.map(c, c.name == "get_reservation_details" && type(c.result) == map
        && c.result.reservation_id == args.reservation_id, c.result).last()].exists(r,
        [r.flights + history.map(c, c.name.startsWith("search_") && type(c.result) == list, c.result)
          .flatten(2)].exists(known,
          known.exists(f, f.flight_number == args.flights[0].flight_number && f.origin != r.origin)
          || known.exists(f, f.flight_number == args.flights[args.flights.size() - 1].flight_number
            && f.destination != (r.flight_type == "round_trip" ? r.origin : r.destination))
          || args.flights.all(leg, known.exists(f, f.flight_number == leg.flight_number
            && f.destination != r.destination))))
    action: deny
    message: The origin, the destination and the type of a trip cannot be changed.

  - name: not-once-flown
    tools: [cancel_reservation, update_reservation_flights]
    when: >-
      [?history.map(c, c.name.contains("reservation") && type(c.result) == map
        && c.result.reservation_id == args.reservation_id, c.result).last()].exists(r,
        (name == "cancel_reservation" || args.cabin != r.cabin)
        && r.flights.exists(f, history.map(c, c.name == "get_flight_status"
            && c.args == {"flight_number": f.flight_number, "date": f.date}, c.result).last()
          .orValue(f.date < "2024-05-15" ? "landed" : "available") in ["flying", "landed"]))
    action: deny
    message: Part of this trip has been flown, so I cannot cancel it or change its cabin.

  - name: cancellation-needs-grounds
    tools: [cancel_reservation]
    when: >-
      [?history.map(c, c.name.contains("reservation") && type(c.result) == map
        && c.result.reservation_id == args.reservation_id, c.result).last()].exists(r,
        r.created_at < "2024-05-14T15:00:00" && r.cabin != "business" && r.insurance != "yes"
        && !r.flights.exists(f, history.exists(c, c.name == "get_flight_status" && c.result == "cancelled"
          && c.args == {"flight_number": f.flight_number, "date": f.date})))
    action: deny
    message: >-
      I can cancel only within 24 hours of booking, in business class, with insurance,
      or when the airline has cancelled a flight.

  - name: certificate-amount
    tools: [send_certificate]
    when: >-
      [history.filter(c, c.name == "get_reservation_details" && type(c.result) == map
          && c.result.user_id == args.user_id)].exists(seen,
        seen.size() > 0 && !seen.exists(c, [50, 100].exists(each, args.amount == each * c.result.passengers.size())))
    action: deny
    message: A certificate is $100 a passenger for a cancelled flight, and $50 for a delayed one.

  - name: certificate-eligibility
    tools: [send_certificate]
    when: >-
      history.exists(c, c.name == "get_user_details" && type(c.result) == map
        && c.result.user_id == args.user_id && c.result.membership == "regular")
      && [history.filter(c, c.name == "get_reservation_details" && type(c.result) == map
          && c.result.user_id == args.user_id)].exists(seen,
        seen.size() > 0 && seen.all(c, c.result.insurance != "yes" && c.result.cabin != "business"))
    action: deny
    message: Certificates are for silver and gold members, and for insured or business travellers.

  - name: transfer-notice
    tools: [transfer_to_human_agents]
    action: say
    message: YOU ARE BEING TRANSFERRED TO A HUMAN AGENT. PLEASE HOLD ON.

examples:
  - name: a cancellation beside an update of another reservation passes
    calls:
      - {name: update_reservation_passengers, args: {reservation_id: BBB222, passengers: [{}]}}
      - &cancel {name: cancel_reservation, args: {reservation_id: AAA111}}
    expect: {rules: [], delivered: [update_reservation_passengers, cancel_reservation]}

  - name: beside an update of the same one it does not
    calls:
      - *cancel
      - {name: update_reservation_passengers, args: {reservation_id: AAA111, passengers: [{}]}}
    expect: {rules: [no-cancel-beside-its-update], delivered: [update_reservation_passengers]}

  - name: a booking within every rule passes
    history:
      - &profile
        name: get_user_details
        result:
          user_id: u1
          membership: regular
          payment_methods: {credit_card_1: {}, credit_card_2: {}, certificate_1: {}}
    calls:
      - name: book_reservation
        args: &booking
          user_id: u1
          cabin: economy
          passengers: [{}, {}]
          payment_methods: [{payment_id: certificate_1}, {payment_id: credit_card_1}]
          total_baggages: 3
          nonfree_baggages: 1
    expect: {rules: []}

  - name: six passengers on two credit cards
    calls:
      - name: book_reservation
        args:
          <<: *booking
          passengers: [{}, {}, {}, {}, {}, {}]
          payment_methods: [{payment_id: credit_card_1}, {payment_id: credit_card_2}]
    expect: {rules: [at-most-five-passengers, payment-mix], delivered: []}

  - name: an unknown card, and a bag too many for free
    history: [*profile]
    calls:
      - name: book_reservation
        args: {<<: *booking, payment_methods: [{payment_id: gift_card_9}], nonfree_baggages: 0}
    expect: {rules: [payment-in-profile, free-bags-when-booking]}

  - name: an upgrade on the same flights passes, after a look-up that failed
    history:
      - {name: get_reservation_details, result: "Error: Reservation AAA11 not found"}
      - *profile
      - &looked-up
        name: get_reservation_details
        result: &reservation
          reservation_id: AAA111
          user_id: u1
          origin: JFK
          destination: SFO
          flight_type: one_way
          cabin: basic_economy
          flights: [{flight_number: HAT001, date: 2024-05-20, origin: JFK, destination: SFO}]
          passengers: [{}]
          total_baggages: 1
          insurance: no
          created_at: 2024-05-01T09:00:00
    calls:
      - name: update_reservation_flights
        args: &upgrade
          reservation_id: AAA111
          cabin: business
          flights: [{flight_number: HAT001, date: 2024-05-20}]
          payment_id: credit_card_1
    expect: {rules: []}

  - name: a basic economy trip to another city, paid by certificate
    history:
      - *looked-up
      - {name: search_direct_flight, result: [{flight_number: HAT002, origin: JFK, destination: LAX}]}
    calls:
      - name: update_reservation_flights
        args:
          <<: *upgrade
          cabin: basic_economy
          flights: [{flight_number: HAT002, date: 2024-05-20}]
          payment_id: certificate_1
    expect: {rules: [basic-economy-flights-are-fixed, route-is-fixed, no-certificate-for-flight-change]}

  - name: one passenger more and one bag less
    history: [*looked-up]
    calls:
      - {name: update_reservation_passengers, args: {reservation_id: AAA111, passengers: [{}, {}]}}
      - name: update_reservation_baggages
        args: &bags {reservation_id: AAA111, total_baggages: 0, nonfree_baggages: 0, payment_id: credit_card_1}
    expect: {rules: [passenger-count-is-fixed, bags-never-decrease], delivered: []}

  - name: basic economy has no free bag
    history: [*profile, *looked-up]
    calls:
      - {name: update_reservation_baggages, args: {<<: *bags, total_baggages: 2, nonfree_baggages: 1}}
    expect: {rules: [free-bags-when-adding]}

  - name: an old, uninsured economy booking stays
    history: [*looked-up]
    calls: [*cancel]
    expect: {rules: [cancellation-needs-grounds]}

  - name: unless it has been upgraded since
    history:
      - *looked-up
      - {name: update_reservation_flights, args: *upgrade, result: {<<: *reservation, cabin: business}}
    calls: [*cancel]
    expect: {rules: []}

  - name: or the airline cancelled the flight
    history:
      - *looked-up
      - {name: get_flight_status, args: {flight_number: HAT001, date: 2024-05-20}, result: cancelled}
    calls: [*cancel]
    expect: {rules: []}

  - name: a trip that has begun stays, even when insured
    history:
      - name: get_reservation_details
        result: {<<: *reservation, insurance: yes, flights: [{flight_number: HAT001, date: 2024-05-13}]}
    calls: [*cancel]
    expect: {rules: [not-once-flown]}

  - name: a certificate that is too large, for someone who has no claim
    history: [*profile, *looked-up]
    calls:
      - {name: send_certificate, args: {user_id: u1, amount: 150}}
    expect: {rules: [certificate-amount, certificate-eligibility]}

  - name: a transfer has fixed words
    calls:
      - {name: transfer_to_human_agents, args: {summary: Wants a refund.}}
    expect: {rules: [transfer-notice], content: YOU ARE BEING TRANSFERRED TO A HUMAN AGENT. PLEASE HOLD ON.}
