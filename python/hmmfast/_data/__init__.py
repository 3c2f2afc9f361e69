"""From whatever a user passes to checked sequences, with their inputs beside them."""
