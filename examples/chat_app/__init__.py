"""A small chat product on Turnkeep. Its README says how to run it."""
