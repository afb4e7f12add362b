"""The learner's side of the wire: it takes in unrolls and sends out weights."""
