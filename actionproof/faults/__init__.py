"""Fault injection: the unreliable service between an agent and its tools.

`FaultInjector.handle_request` passes each request through these stages. Each stage is one module, and implements
the faults that are listed under it.

    write --> admission.py --> network.py --> storage.py ------+--> notices.py --> result
              rate_limit       timeout        phantom          |    injection
              approval         error          partial          |
                               outage         redelivery       |
                                  |           conflict         |
                                  |           stale ---+       |
                                  |             ^      |       |
    wait ---> clock.py <----------+             |      |       |
                 +------ late writes -----------+      |       |
    read ---> reads.py <------ stale snapshots --------+       |
              kind@read                                        |
                 +---------------------------------------------+

A stage acts on row edits and on `FaultState` (state.py), never on a store, so each fault works with every backend.
idempotency.py and partial_write.py handle retries for the storage stage.

To add a fault:

1. Add its row to `FAULTS` in specification.py. That also adds it to the default mix, to `prove` and to the app, so it
   changes the results of sweeps that use the default mix.
2. Handle it in its stage with `find_fault`, and append it to `FaultState.fired_faults` when it has an effect.
3. If it outlasts its call, add a field to `FaultState` and to `get_state_key`.
4. Add a row to `FAULT_CASES` in tests/faults/test_injector.py, and to the tables of docs/faults.md.
5. If the episode card should explain it, describe it in render/discrepancies.py.
"""
