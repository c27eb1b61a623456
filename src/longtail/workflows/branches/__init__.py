"""The branch study: early return against predication, on batches of differing divergence."""
