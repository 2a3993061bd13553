"""What every back end shares of export and load: the entries, and the checks on them."""
