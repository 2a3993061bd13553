"""Turnkeep's features, built on a store that has only plain turns and items.

The MemorySync API has no transactions, records, TTLs or vectors. This package supplies them: a
thread's commits become immutable items called packs, and whatever the API has no field for
travels in an envelope inside a payload or a value. That is the *packed* form, as opposed to the
*rows* of the SQL back end.

Everything here works through `store.PlainStore`. The HTTP back end implements that with the
vendor's routes, and the SQL back end with its own tables, to open what clients stored in this form.
"""
