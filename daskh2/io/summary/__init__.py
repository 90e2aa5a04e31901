"""Summary statistics, and the LD references and weights that go with them."""
